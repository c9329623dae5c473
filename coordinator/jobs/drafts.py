"""Turns a command's options into a job's spec. Everything is read and checked here, before the store is touched."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from katafleet import configs
from katafleet.common.addresses import check_no_secret, public_address
from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import Config
from katafleet.configs.kinds import Kind
from katafleet.coordinator.jobs.options import GATE_WIN_PROP, JobOptions, Limit
from katafleet.coordinator.matches.specs import (
    ReadyMatch,
    check_share,
    child_config,
    gate_spec,
    rate_spec,
    read_match,
    read_source_net,
)
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.nets.sources import absolute_source
from katafleet.storage import BotNet, GateSpec, JobSpec, RateSpec, Store, check_spec, repair_net
from katafleet.storage.documents import sha256_of
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.positions import put_positions
from katafleet.storage.records.job import TRAINER_SOURCE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    """A job's spec, with the files that must be in the store before it is."""

    spec: JobSpec
    config: Config
    """The config as it was read, with its notices."""
    source: str | None = None
    """The model source that the options gave, with any signature. It must never be stored or logged."""
    net_files: list[bytes] = field(default_factory=list)
    position_files: list[bytes] = field(default_factory=list)

    def put_files(self, store: Store) -> None:
        for data in self.net_files:
            repair_net(store, data)
        for data in self.position_files:
            put_positions(store, data)


def new_draft(name: str | None, options: JobOptions, kind: Kind | None = "selfplay") -> Draft:
    """Return the draft of a new job. With `kind` None, a config with `numGamesTotal` makes it a match."""
    config = configs.load_config(options.config or configs.DEFAULT_PRESET, options.overrides, kind=kind)
    if config.kind == "gatekeeper":
        given = " with ".join(options.config or ())
        raise InputError(f"--config {given} is a gatekeeper's config: give it as --gate, beside a selfplay config")
    if config.match:
        games = options.games if isinstance(options.games, int) else config.match.games
        return match_draft(name, read_match(configs.with_games(config, games)), options)
    return _with_options(Draft(JobSpec(name=name, config_text=config.to_text()), config), options, read_positions=True)


def match_draft(name: str | None, match: ReadyMatch, options: JobOptions) -> Draft:
    assert match.config.match is not None
    spec = JobSpec(name=name, config_text=match.config.to_text(), games=match.config.match.games, match=match.spec)
    return _with_options(Draft(spec, match.config, net_files=match.net_files), options, read_positions=True)


def changed_draft(spec: JobSpec, options: JobOptions) -> Draft:
    """Return the draft of a job after `job set`. The overrides apply to the job's own config, unless one is given."""
    old = config_of(spec.config_text)
    if options.config:
        new = configs.load_config(options.config, options.overrides, kind=old.kind)
    else:
        new = configs.parse_config(spec.config_text, options.overrides, kind=old.kind)
        given = [override.partition("=")[0].strip().lower() for override in options.overrides]
        new = replace(new, notices=tuple(it for it in new.notices if any(key in it.lower() for key in given)))
    if spec.match and new != old:
        raise InputError("the job is a match, whose results all count together: only its GPUs and priority change")
    draft = Draft(spec.replace(config_text=new.to_text()) if new != old else spec, new)
    # Otherwise the stored positions stay, whose folders this machine may lack.
    read_positions = bool(options.config) or options.positions_on_nodes or not same_positions(old, new)
    return _with_options(draft, options, read_positions=read_positions)


def _with_options(draft: Draft, options: JobOptions, *, read_positions: bool) -> Draft:
    spec, source = draft.spec, None if options.model is None else absolute_source(options.model)
    rate = _rate(spec.rate, draft.config, options, has_trainer=(source or spec.model) == TRAINER_SOURCE)
    changes: dict[str, object] = {"gate": _gate(spec.gate, options), "rate": rate}
    limits: dict[str, Limit] = {"rows_per_net": options.rows_per_net, "max_gpus": options.gpus}
    limits = {name: value for name, value in limits.items() if value is not None}
    if options.games is not None or options.rows is not None:  # either replaces the job's end
        limits |= {"games": options.games, "rows": options.rows}
    changes |= {name: None if value == "all" else value for name, value in limits.items()}
    if options.priority is not None:
        changes |= {"priority": options.priority, "has_own_priority": spec.parent is not None}
    if options.seed is not None:
        changes["seed"] = options.seed
    if source:
        changes |= {"model": public_address(source), "fixed_net": None}
    check_spec(spec := spec.replace(**changes))
    check_no_secret(spec.config_text)
    # This raises if the keys that a child inherits conflict with its own.
    children = [child_config(spec, child) for child in (spec.gate, spec.rate) if child]
    on_nodes = options.positions_on_nodes
    if on_nodes and not any(config.setup.has_start_positions for config in (draft.config, *children)):
        raise InputError("--positions-on-nodes is for a config with start positions, and this has none: leave it out")
    draft = replace(draft, spec=spec, source=None if spec.has_trainer else source)
    if options.anchor and spec.rate:
        name, data = read_source_net("--anchor", options.anchor)
        rate = spec.rate.replace(anchor=BotNet.of(name, data))
        draft = replace(draft, spec=spec.replace(rate=rate), net_files=[*draft.net_files, data])
    if options.gate or on_nodes:
        draft = _with_child_positions(draft, "gate", on_nodes=on_nodes)
    if options.rate_config or on_nodes:
        draft = _with_child_positions(draft, "rate", on_nodes=on_nodes)
    return with_positions(draft, on_nodes=on_nodes) if read_positions else draft


def _gate(gate: GateSpec | None, options: JobOptions) -> GateSpec | None:
    if options.gate is not None:
        gate = gate_spec(options.gate, gate.required_share if gate else GATE_WIN_PROP) if options.gate else None
    if options.gate_win_prop is None:
        return gate
    if gate is None:
        raise InputError("--gate-win-prop needs --gate: add that, or leave it out")
    return gate.replace(required_share=check_share("--gate-win-prop", options.gate_win_prop))


def _rate(rate: RateSpec | None, selfplay: Config, options: JobOptions, *, has_trainer: bool) -> RateSpec | None:
    share = options.rate_share
    has_details = share is not None or options.rate_config is not None or bool(options.anchor)
    if options.rate is False:
        if has_details:
            raise InputError(
                "--anchor, --rate-config and --rate-share are for rating, which --no-rate removes: give only one"
            )
        return None
    if share is not None and not 0 < share < 1:
        raise InputError(f"--rate-share is {share}: give a share above 0 and below 1, such as 0.05")
    if options.rate_config or (rate is None and (options.rate or has_details)):
        new = rate_spec(options.rate_config, selfplay, has_trainer=has_trainer)
        rate = new.replace(share=rate.share, anchor=rate.anchor) if rate else new
    if rate and options.anchor is False:
        rate = rate.replace(anchor=None)
    return rate.replace(share=float(share)) if rate and share else rate


def with_checked_source(draft: Draft, store_url: str) -> Draft:
    """Check that a submitted job's new model source has a valid net, or may get one later.

    No coordinator can be told a signed URL, so its net is fetched now and stored with the job.
    """
    if (source := draft.source) is None:
        return draft
    feed, is_signed = NetFeed(source), source != draft.spec.model
    try:
        feed.poll()
    except KatafleetError as error:
        # A folder may be filled later, and a cluster's coordinator may see what this machine does not.
        is_path = "://" not in source
        if is_signed or (is_path and (Path(source).is_file() or not (Path(source).is_dir() or "://" in store_url))):
            raise
        log.warning("%s. The job waits until the coordinator finds a net there", error)
    if not (is_signed and (net := feed.newest)):
        return draft
    log.info("a URL's query may be a secret, and is not stored: %s plays, and the URL is not watched", net.name)
    spec = draft.spec.replace(fixed_net=BotNet.of(net.name, net.data))
    return replace(draft, spec=spec, net_files=[*draft.net_files, net.data])


def with_positions(draft: Draft, *, on_nodes: bool) -> Draft:
    """Read the config's start positions for the store, unless each worker is to read them from its own disk."""
    # `match` and `gatekeeper`, whose jobs have no name, play on this machine alone.
    is_local = draft.spec.match is not None and draft.spec.name is None
    data = None if on_nodes else packed_positions(draft.config, is_local=is_local)
    return _with_position_file(draft, draft.spec.replace(positions=sha256_of(data) if data else None), data)


def _with_child_positions(draft: Draft, name: Literal["gate", "rate"], *, on_nodes: bool) -> Draft:
    """Like `with_positions`, but for the job's gates or its rating matches."""
    if (child := getattr(draft.spec, name)) is None:
        return draft
    data = None if on_nodes else packed_positions(child_config(draft.spec, child), is_local=False)
    spec = draft.spec.replace(**{name: child.replace(positions=sha256_of(data) if data else None)})
    return _with_position_file(draft, spec, data)


def _with_position_file(draft: Draft, spec: JobSpec, data: bytes | None) -> Draft:
    return replace(draft, spec=spec, position_files=[*draft.position_files, data] if data else draft.position_files)


def packed_positions(config: Config, *, is_local: bool) -> bytes | None:
    """Return a config's start positions as the store keeps them, or None if it has none. Raises `InputError`."""
    if not config.setup.has_start_positions:
        return None
    from katafleet.worker.games.position_sources import NoSuchFolder
    from katafleet.worker.games.start_positions import load_start_positions

    try:
        starts = load_start_positions(config)
    except NoSuchFolder as error:
        other_remedy = "" if is_local else ", or give --positions-on-nodes if only the nodes have it"
        raise InputError(f"{error}. Correct it{other_remedy}") from None
    return None if starts is None else starts.to_bytes()


def same_positions(old: Config, new: Config) -> bool:
    """Return whether two configs would load the same start positions from the same folders."""
    return _position_sources(old) == _position_sources(new)


def _position_sources(config: Config) -> tuple[object, ...]:
    settings = {name: value for name, value in config.setup if name.startswith(("start_poses", "hint_poses"))}
    settings |= {name: bool(settings[name]) for name in ("start_poses_prob", "hint_poses_prob")}
    return (settings, config.frame, config.full_frame) if config.setup.has_start_positions else ()
