"""Which of a job's settings a worker has, since its saved games finish under those that they began with."""

from collections.abc import Iterable
from dataclasses import replace

from katafleet.configs import Config, parse_config
from katafleet.storage import Job
from katafleet.worker.games.journal import BadSave
from katafleet.worker.games.record import config_revision_of
from katafleet.worker.go import MIN_SIDE


def earlier_config_revision(job: Job, saved: bytes) -> int | None:
    """None for a game under the latest settings, and for one that the engine will find damaged."""
    try:
        return (
            config_revision
            if job.earlier and (config_revision := config_revision_of(saved)) < job.config_revision
            else None
        )
    except BadSave:
        return None


def starts_again(job: Job, config_revision: int) -> bool:
    """A game is filed under its last net, so a random net's moves would end up among a trained net's rows."""
    return job.spec.model is not None and not job.earlier[config_revision].had_model


def with_config_revisions(config: Config, job: Job, saved_games: Iterable[bytes]) -> Config:
    """The job's config with the earlier editions that these games need, and no other: each may take room."""
    needed = {
        config_revision for saved in saved_games if (config_revision := earlier_config_revision(job, saved)) is not None
    }
    earlier = tuple(
        _earlier(job, config_revision) for config_revision in sorted(needed) if not starts_again(job, config_revision)
    )
    return replace(config, revision=job.config_revision, earlier=earlier)


def _earlier(job: Job, config_revision: int) -> Config:
    config = parse_config(job.config_text_of(config_revision))
    # Its position files may be gone, and may have held any board that fits the rows.
    sides = (MIN_SIDE, config.output.data_board_len) if config.setup.hint_poses_prob else ()
    return replace(config, revision=config_revision, start_boards=frozenset((side, side) for side in sides))


def is_slowed(config: Config) -> bool:
    """Whether the earlier editions make the net do more than the latest needs."""
    own = config.revisions[0]
    return (own.frame, own.full_frame, own.uses_optimism) != (config.frame, config.full_frame, config.uses_optimism)
