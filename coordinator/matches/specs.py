"""Builds the specs of match jobs, gates and rating matches from configs and nets."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from katafleet import nn
from katafleet.common.errors import InputError
from katafleet.configs import Config, load_config, parse_config, with_bot_names
from katafleet.configs.schema.base import Section
from katafleet.configs.schema.match import RANDOM_MODEL_FILE
from katafleet.coordinator.nets.sources import absolute_source, open_source, public_source, untrained_net_file
from katafleet.storage import BotNet, GateSpec, Job, JobSpec, JobSummary, MatchSpec, RateSpec

RATING_GAMES = 600
GAMES_PER_GPU = 1024
"""A gate or a rating match gets one GPU for each this many games, since fewer would not keep a GPU busy."""

_BOARD_AND_RULES = (
    "b_sizes b_sizes_xy b_size_rel_probs allow_rectangle_prob ko_rules scoring_rules tax_rules "
    "multi_stone_suicide_legals has_buttons"
)
_SectionT = TypeVar("_SectionT", bound=Section)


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
        files[file] = files.get(file) or _read_net(file)
    stand_in = next(iter(files.values()))  # a placeholder for the bots that play no games
    nets = tuple(BotNet.of(bot.name, files.get(bot.model_file, stand_in)) for bot in match.bots)
    # Strip credentials from URLs, since the config is published beside the game records.
    bots = [
        bot.model_copy(update={"model_file": bot.model_file and public_source(bot.model_file)}) for bot in match.bots
    ]
    public = replace(config, match=match.model_copy(update={"bots": tuple(bots)}))
    return ReadyMatch(public, MatchSpec(nets=nets), list(files.values()))


def _read_net(file: str) -> bytes:
    if file == RANDOM_MODEL_FILE:
        return untrained_net_file()
    if not (listed := open_source(absolute_source(file))()):
        raise InputError(f"nnModelFile: there is no net in {public_source(file)}: name a .bin.gz, .bin or .txt.gz")
    nn.parse_net(data := listed[0].read(), listed[0].label)
    return data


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


def gate_spec(source: str, selfplay: Config, required_share: float) -> GateSpec:
    """Build a selfplay job's `GateSpec` from the gatekeeper config or preset `source`."""
    config_text = _config_for(selfplay, load_config(source, kind="gatekeeper"))
    return GateSpec(config_text=config_text, required_share=check_share("--gate-win-prop", required_share))


def rate_spec(source: str | None, selfplay: Config, share: float) -> RateSpec:
    """Build a selfplay job's `RateSpec` from the gatekeeper config or preset `source`.

    If `source` is None, use the `gate` preset with the job's own boards and rules, and no more visits than the job.
    """
    if not 0 < share < 1:
        raise InputError(f"--rate-share is {share}: give a share above 0 and below 1, such as 0.05")
    if source is None:
        visits = min(selfplay.search.max_visits, load_config("gate", kind="gatekeeper").search.max_visits)
        overrides = [
            f"numGamesPerGating={RATING_GAMES}",
            f"maxVisits={visits}",
            f"compensateKomiVisits={min(visits, 100)}",
        ]
        config = load_config("gate", overrides, kind="gatekeeper")
        setup = config.setup.model_copy(
            update={name: getattr(selfplay.setup, name) for name in _BOARD_AND_RULES.split()}
        )
        config = replace(config, setup=setup, engine=selfplay.engine)
    else:
        config = load_config(source, kind="gatekeeper")
    return RateSpec(config_text=_config_for(selfplay, config), share=float(share))


def _config_for(selfplay: Config, config: Config) -> str:
    """Return the text of a child match's config.

    It inherits the job's fleet and precision settings unless it sets them.
    """
    config.log_notices()
    fleet = _filled_in(config.fleet, selfplay.fleet, type(config.fleet).model_fields)
    precision = {"use_fp16", "nn_precision"}
    evaluator = config.evaluator
    if precision.isdisjoint(evaluator.model_fields_set):
        evaluator = _filled_in(evaluator, selfplay.evaluator, precision)
    return parse_config(replace(config, fleet=fleet, evaluator=evaluator).to_text()).to_text()


def _filled_in(section: _SectionT, other: _SectionT, names: Iterable[str]) -> _SectionT:
    return section.model_copy(update={name: getattr(other, name) for name in set(names) - section.model_fields_set})


def child_spec(parent: Job, earlier: Sequence[JobSummary], config: Config, match: MatchSpec) -> JobSpec:
    """Build the spec of a job's next gate or rating match, numbered after the `earlier` ones of the same purpose.

    The name is deterministic, so if two coordinators submit the match, the store accepts only one.
    """
    assert config.match is not None
    number = int(earlier[-1].name.rpartition("-")[2]) + 1 if earlier else 1
    return JobSpec(
        name=f"{parent.name}/{match.purpose}-{number}",
        config_text=named_after(config, match.nets).to_text(),
        priority=parent.spec.priority,
        max_gpus=math.ceil(config.match.games / GAMES_PER_GPU),
        games=config.match.games,
        match=match,
    )
