"""Selects the config revisions that a worker loads. A saved game finishes under the revision that it began with."""

from collections.abc import Iterable
from dataclasses import replace

from katafleet.configs import Config, parse_config
from katafleet.storage import Job
from katafleet.worker.games.journal import BadSave
from katafleet.worker.games.record import config_revision_of
from katafleet.worker.go import MIN_SIDE


def earlier_config_revision(job: Job, saved: bytes) -> int | None:
    """Returns the revision that a saved game began under, or None if that is the latest or the save is damaged."""
    try:
        return revision if job.earlier and (revision := config_revision_of(saved)) < job.config_revision else None
    except BadSave:
        return None


def starts_again(job: Job, config_revision: int) -> bool:
    """True if this revision's saved games must restart, because they used a random net and the job now has a model.

    A game is filed under its last net, so the random net's moves would otherwise end up among a trained net's rows.
    """
    return job.spec.model is not None and not job.earlier[config_revision].had_model


def with_config_revisions(config: Config, job: Job, saved_games: Iterable[bytes]) -> Config:
    """Returns the job's config with only the earlier revisions that these games need, since each may take memory."""
    needed = {revision for saved in saved_games if (revision := earlier_config_revision(job, saved)) is not None}
    earlier = tuple(_earlier(job, revision) for revision in sorted(needed) if not starts_again(job, revision))
    return replace(config, revision=job.config_revision, earlier=earlier)


def _earlier(job: Job, config_revision: int) -> Config:
    config = parse_config(job.config_text_of(config_revision))
    # Its position files may be gone, and may have held any board that fits the rows.
    sides = (MIN_SIDE, config.output.data_board_len) if config.setup.hint_poses_prob else ()
    return replace(config, revision=config_revision, start_boards=frozenset((side, side) for side in sides))


def is_slowed_by_earlier(config: Config) -> bool:
    """True if the earlier revisions need a larger frame, masks or an optimistic policy that the latest does not."""
    own = config.revisions[0]
    return (own.frame, own.full_frame, own.uses_optimism) != (config.frame, config.full_frame, config.uses_optimism)
