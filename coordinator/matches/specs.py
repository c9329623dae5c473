"""Builds the specs of match jobs, gates and rating matches from configs and nets."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from katafleet import nn
from katafleet.common.addresses import public_address
from katafleet.common.errors import InputError
from katafleet.configs import Config, load_config, with_bot_names
from katafleet.configs.cfg.loader import read_files, with_keys_of
from katafleet.configs.cfg.syntax import plain_key
from katafleet.configs.config import all_keys
from katafleet.configs.presets import find_preset
from katafleet.configs.schema.match import RANDOM_MODEL_FILE
from katafleet.coordinator.nets.sources import absolute_source, open_source, untrained_net_file
from katafleet.storage import BotNet, GateSpec, Job, JobSnapshot, JobSpec, MatchSpec, RateSpec
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.records.match_specs import ChildSpec

GAMES_PER_GPU = 1024
"""A gate or a rating match gets one GPU for each this many games, since fewer would not keep a GPU busy."""


class _Rating(NamedTuple):
    """The size of a default rating match, and rating's default share of the GPU time."""

    games: int
    max_visits: int
    share: float


_RATING = _Rating(600, 160, 0.05)
_QUICK_RATING = _Rating(120, 32, 0.1)
"""For a trainer on small boards, whose nets come several times a minute. A match must then take seconds."""
_GATE_PRESET = "gate"
BOARD_KEYS = ("bSizes", "bSizesXY", "bSizeRelProbs", "allowRectangleProb")
"""The keys that choose the boards. They depend on each other, so they are only ever taken together."""
_RULE_KEYS = ("koRules", "scoringRules", "taxRules", "multiStoneSuicideLegals", "hasButtons")
_PRECISION_KEYS = ("useFP16", "nnPrecision")


class ReadyMatch(NamedTuple):
    """A match whose nets have been read and checked."""

    config: Config
    spec: MatchSpec
    net_files: list[bytes]


def read_match(config: Config) -> ReadyMatch:
    """Read and validate each playing bot's `nnModelFile`, and return the match ready to submit."""
    match = config.match
    assert match is not None
    files: dict[str | None, bytes] = {}
    for index in match.playing_bots:
        if (file := match.bots[index].model_file) is None:
            raise InputError(f"bot {index} has no net: set nnModelFile{index}, or nnModelFile for all bots")
        files[file] = files.get(file) or _read_bot_net(file)
    stand_in = next(iter(files.values()))  # a placeholder for the bots that play no games
    nets = tuple(BotNet.of(bot.name, files.get(bot.model_file, stand_in)) for bot in match.bots)
    # Strip credentials from URLs, since the config is published beside the game records.
    bots = [
        bot.model_copy(update={"model_file": bot.model_file and public_address(bot.model_file)}) for bot in match.bots
    ]
    public = replace(config, match=match.model_copy(update={"bots": tuple(bots)}))
    return ReadyMatch(public, MatchSpec(nets=nets), list(files.values()))


def _read_bot_net(file: str) -> bytes:
    return untrained_net_file() if file == RANDOM_MODEL_FILE else read_source_net("nnModelFile", file)[1]


def read_source_net(setting: str, source: str) -> tuple[str, bytes]:
    """Return the name and the validated file of a model source's newest net."""
    if not (listed := open_source(absolute_source(source))()):
        raise InputError(f"{setting}: there is no net in {public_address(source)}: name a .bin.gz, .bin or .txt.gz")
    nn.parse_net(data := listed[0].read(), listed[0].label)
    return listed[0].name, data


def net_labels(nets: Iterable[BotNet]) -> dict[tuple[str, str], str]:
    """Map each net's (name, hash) to a unique label: its name, plus a hash prefix if several nets share the name."""
    distinct = {(net.name, net.sha256) for net in nets}
    counts = Counter(name for name, _ in distinct)
    return {(name, sha256): name if counts[name] == 1 else f"{name}@{sha256[:8]}" for name, sha256 in distinct}


def named_after(config: Config, nets: Sequence[BotNet]) -> Config:
    """Return the config with each bot named after its net."""
    labels = net_labels(nets)
    return with_bot_names(config, [labels[net.name, net.sha256] for net in nets])


def check_share(flag: str, share: float) -> float:
    if not 0 <= share <= 1:
        raise InputError(f"{flag} is {share}: give a share from 0 to 1")
    return float(share)


def gate_spec(sources: list[str], required_share: float) -> GateSpec:
    """Build a selfplay job's `GateSpec` from gatekeeper configs or presets."""
    config = load_config(sources, kind="gatekeeper")
    config.log_notices()
    return GateSpec(config_text=config.to_text(), inherited=_inherited_keys(sources), required_share=required_share)


def rate_spec(sources: list[str] | None, selfplay: Config, *, has_trainer: bool) -> RateSpec:
    """Build a selfplay job's `RateSpec` from gatekeeper configs or presets.

    If there are none, use the `gate` preset with more games, and with no more visits than the job.
    """
    default = _QUICK_RATING if has_trainer and selfplay.has_small_boards else _RATING
    if sources is None:
        visits = min(selfplay.search.full_visits, default.max_visits)
        keys = {"numGamesPerGating": default.games, "maxVisits": visits, "compensateKomiVisits": min(visits, 100)}
        config = load_config(_GATE_PRESET, [f"{key}={value}" for key, value in keys.items()], kind="gatekeeper")
        inherited = (*_inherited_keys([_GATE_PRESET]), *_keys_of("engine"))
    else:
        config, inherited = load_config(sources, kind="gatekeeper"), _inherited_keys(sources)
    config.log_notices()
    return RateSpec(config_text=config.to_text(), inherited=inherited, share=default.share)


def _inherited_keys(sources: list[str]) -> tuple[str, ...]:
    """Return the keys that a job's matches take from the job, which are among those that the user's files leave out.

    They are the fleet keys and the precision and, with the `gate` preset, the boards and rules.
    """
    entries = read_files(sources, "gatekeeper").entries
    given = {key for key, entry in entries.items() if not entry.place.startswith(str(find_preset(_GATE_PRESET)))}
    groups = [_PRECISION_KEYS, *((key,) for key in _keys_of("fleet"))]
    if len(given) < len(entries):
        groups += [BOARD_KEYS, *((key,) for key in _RULE_KEYS)]
    return tuple(key for group in groups if given.isdisjoint(map(plain_key, group)) for key in group)


def _keys_of(section: str) -> list[str]:
    return [name for name, key in all_keys().items() if key.section == section]


def child_config(parent: JobSpec, child: ChildSpec) -> Config:
    """Return the config for a selfplay job's next gate or rating match."""
    return with_keys_of(config_of(child.config_text), config_of(parent.config_text), child.inherited)


def child_spec(parent: Job, earlier: Sequence[JobSnapshot], config: Config, match: MatchSpec) -> JobSpec:
    """Build the spec of a job's next gate or rating match, numbered after the `earlier` ones of the same purpose.

    The name is deterministic, so if two coordinators submit the match, the store accepts only one.
    """
    assert config.match is not None
    settings = parent.spec.gate if match.purpose == "gate" else parent.spec.rate
    assert settings is not None
    number = int(earlier[-1].job.name.rpartition("-")[2]) + 1 if earlier else 1
    return JobSpec(
        name=f"{parent.name}/{match.purpose}-{number}",
        config_text=named_after(config, match.nets).to_text(),
        priority=parent.spec.priority,
        max_gpus=math.ceil(config.match.games / GAMES_PER_GPU),
        games=config.match.games,
        match=match,
        positions=settings.positions,
        named_run=parent.is_run,
    )
