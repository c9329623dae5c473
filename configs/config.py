"""The whole config: its sections, their keys, and the checks that span sections."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, get_type_hints

from pydantic.fields import FieldInfo

from katafleet.configs.cfg.syntax import MAX_VALUE_LENGTH
from katafleet.configs.cfg.values import format_value
from katafleet.configs.kinds import GAMES_KEY, Kind, reads
from katafleet.configs.schema.base import Section
from katafleet.configs.schema.engine import EngineConfig
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.configs.schema.fleet import FleetConfig
from katafleet.configs.schema.match import GATE_BOT_NAMES, Bot, MatchConfig, MatchKeys
from katafleet.configs.schema.output import OutputConfig
from katafleet.configs.schema.play import PlayConfig
from katafleet.configs.schema.search import MAX_VISITS, SearchConfig
from katafleet.configs.schema.setup import SetupConfig

MIN_ASYMMETRIC_VISITS = 5
MOVES_PER_POINT = 0.9
"""An estimate of a game's moves for each point of its board."""

_LINE_BREAKS = re.compile("[\t-\r\x85\u2028\u2029]")
_NOT_TEXT = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufeff\u200b]")
"""Matches control characters, undecoded bytes, and the invisible marks that a config drops."""


@dataclass(frozen=True)
class Config:
    """Every setting of a job, with all defaults resolved. `load_config` and `parse_config` return validated ones."""

    search: SearchConfig = field(default_factory=SearchConfig)
    setup: SetupConfig = field(default_factory=SetupConfig)
    play: PlayConfig = field(default_factory=PlayConfig)
    output: OutputConfig = field(default_factory=OutputConfig)
    evaluator: EvaluatorConfig = field(default_factory=EvaluatorConfig)
    engine: EngineConfig = field(default_factory=EngineConfig)
    fleet: FleetConfig = field(default_factory=FleetConfig)
    notices: tuple[str, ...] = field(default=(), compare=False)
    """Messages to show the user once, about keys that were read but not used as written."""
    match: MatchConfig | None = None
    """The match's settings, or None for selfplay. In a match, `search` has only the keys that all bots share."""
    start_boards: frozenset[tuple[int, int]] = frozenset()
    """The (width, height) of the boards in the position files, once those have been read."""
    revision: int = 0
    """The number of this config revision, which counts the changes to the job's game settings."""
    earlier: tuple["Config", ...] = ()
    """The job's earlier config revisions whose saved games the engine must also finish, and have room for."""

    @property
    def kind(self) -> Kind:
        """The command that the config is for."""
        return self.match.kind if self.match else "selfplay"

    @property
    def searches(self) -> tuple[SearchConfig, ...]:
        """Each bot's search settings. Selfplay has one bot for each of its `revisions`."""
        if self.match:
            return tuple(bot.search for bot in self.match.bots)
        return tuple(revision.search for revision in self.revisions)

    @property
    def playing_searches(self) -> tuple[SearchConfig, ...]:
        """The search settings of the bots that play any game."""
        playing = set(self.match.playing_bots) if self.match else range(len(self.revisions))
        return tuple(search for bot, search in enumerate(self.searches) if bot in playing)

    @property
    def revisions(self) -> tuple["Config", ...]:
        """This config without its `earlier` revisions, followed by those revisions."""
        return (replace(self, earlier=()), *self.earlier) if self.earlier else (self,)

    def for_bot(self, bot: int) -> "Config":
        """Returns a config in which that bot's search settings and precision replace the shared ones."""
        precision = self.match.bots[bot].precision if self.match else None
        changes = {"nn_precision": precision, "use_fp16": None} if precision else {}
        return replace(self, search=self.searches[bot], evaluator=self.evaluator.model_copy(update=changes))

    @property
    def uses_optimism(self) -> bool:
        """Whether the evaluators must give the optimistic policy too."""
        return any(search.uses_optimism for search in self.searches)

    @property
    def frame(self) -> int:
        """The longest board side that can be played."""
        return max(max(board) for board in self._boards())

    @property
    def full_frame(self) -> bool:
        """Whether every board is `frame` by `frame`."""
        return self._boards() == {(self.frame, self.frame)}

    def _boards(self) -> set[tuple[int, int]]:
        # A size of weight 0 is how a config makes room for SGF positions of a size that it does not draw itself.
        for_sgfs = self.setup.listed_boards if self.setup.start_poses_prob > 0 else ()
        earlier = (board for config in self.earlier for board in config._boards())
        return {*self.setup.board_chances, *for_sgfs, *self.start_boards, *earlier}

    @property
    def expected_rows_per_game(self) -> float:
        """A rough estimate of the rows that one game gives, for use until games have been played."""
        play, boards = self.play, self.setup.board_chances.items()
        moves = sum(chance * min(MOVES_PER_POINT * w * h, play.max_moves_per_game) for (w, h), chance in boards)
        weight = 1 - play.cheap_search_prob * (1 - play.cheap_search_target_weight)
        return max(1.0, moves * weight * play.scale_data_weight)

    @property
    def mean_board_area(self) -> float:
        return sum(chance * width * height for (width, height), chance in self.setup.board_chances.items())

    @property
    def has_small_boards(self) -> bool:
        """True if the boards are about 9x9 or less, on which a net learns within minutes."""
        return self.mean_board_area < 10 * 10

    def log_notices(self) -> None:
        for notice in self.notices:
            logging.getLogger(__name__).info("%s", notice)

    def settings(self) -> dict[str, dict[str, object]]:
        """Returns the effective value of each key, by section."""
        sections: dict[str, dict[str, object]] = {}
        for key in all_keys(self.kind).values():
            value = getattr(getattr(self, key.section), key.attribute)
            if value != () and not (key.name == "komiMean" and self.setup.komi_auto):
                sections.setdefault(key.section, {})[key.name] = value
        if bots := dict(self._bot_settings()):
            sections["bots"] = bots
        return sections

    def _bot_settings(self) -> Iterator[tuple[str, object]]:
        search_keys = [key for key in all_keys(self.kind).values() if key.section == "search"]
        for index, bot in enumerate(self.match.bots if self.match else ()):
            if self.kind == "match" or bot.name != GATE_BOT_NAMES[index]:
                yield f"botName{index}", bot.name
            if bot.model_file is not None:
                yield f"nnModelFile{index}", bot.model_file
            if bot.precision is not None:
                yield f"nnPrecision{index}", bot.precision
            for key in search_keys:
                if (value := getattr(bot.search, key.attribute)) != getattr(self.search, key.attribute):
                    yield f"{key.name}{index}", value

    def game_settings(self) -> dict[str, str]:
        """Returns, by key, the text of every setting that affects the games. The paths of net files are left out."""
        keys = all_keys(self.kind)
        return {
            name: format_value(value)
            for values in self.settings().values()
            for name, value in values.items()
            if (keys[name].shapes_data if name in keys else not name.startswith("nnModelFile"))
        }

    def texts(self) -> dict[str, str]:
        """Returns the text of every setting, by key."""
        return {key: format_value(value) for values in self.settings().values() for key, value in values.items()}

    def changes_from(self, old: "Config") -> list[str]:
        """Describes each setting that differs from `old`, such as `maxVisits from 600 to 800`."""
        was, now = old.texts(), self.texts()
        differing = (key for key in was | now if was.get(key) != now.get(key))
        return [f"{key} from {was.get(key, 'not set')} to {now.get(key, 'not set')}" for key in differing]

    def to_text(self) -> str:
        """Returns the settings as the text of a `.cfg` file, from which `parse_config` makes an equal config."""
        return "\n".join(
            f"# {section}\n" + "".join(f"{key} = {format_value(value)}\n" for key, value in values.items())
            for section, values in self.settings().items()
        )

    def conflicts(self) -> Iterator[str]:
        """Yields a message for each conflict between settings. KataGo finds several of these only in mid-game."""
        for section in section_types():
            yield from getattr(self, section).conflicts()
        longest = max((max(board) for board in self.setup.listed_boards), default=0)
        if longest > self.output.data_board_len:
            sizes_key = "bSizesXY" if self.setup.b_sizes_xy else "bSizes"
            yield (
                f"{sizes_key} has a side of {longest}, which rows of dataBoardLen = {self.output.data_board_len} "
                f"cannot hold: set dataBoardLen = {longest} or more"
            )
        if self.evaluator.require_max_board_size and set(self.setup.listed_boards) != {(longest, longest)}:
            yield "requireMaxBoardSize = true allows only one, square size in bSizes or bSizesXY: set it to false"
        for key, visits in dict.fromkeys((_limiting_key(it), it.full_visits) for it in self.playing_searches):
            if visits > MAX_VISITS:
                yield f"{key} = {visits} is too many: set maxVisits or maxPlayouts to {MAX_VISITS} or less"
        yield from self._match_conflicts(self.match) if self.match else self._budget_conflicts()

    def _match_conflicts(self, match: MatchConfig) -> Iterator[str]:
        yield from match.conflicts()
        yield from (text for search in self.playing_searches for text in search.conflicts())
        for key, value in (
            ("drawRandRadius", self.setup.draw_rand_radius),
            ("noResultStdev", self.setup.no_result_stdev),
        ):
            if value:
                yield f"{key} varies what a game is worth, which only selfplay may do: remove it"

    def _budget_conflicts(self) -> Iterator[str]:
        play, full_key, full_visits = self.play, _limiting_key(self.search), self.search.full_visits
        budgets = {full_key: full_visits}
        if play.cheap_search_prob > 0:
            budgets["cheapSearchVisits"] = play.cheap_search_visits
        if play.reduce_visits and play.cheap_search_prob < 1:
            budgets["reducedVisitsMin"] = play.reduced_visits_min
        for key, visits in budgets.items():
            if visits > full_visits:
                yield f"{key} = {visits} is above {full_key} = {full_visits}: lower it"
            elif visits < 2:
                yield f"{key} = 1 only evaluates the root, which leaves no policy target: give it 2 or more"

        in_handicap_games = play.handicap_asymmetric_playout_prob > 0 and self.setup.handicap_prob > 0
        if play.max_asymmetric_ratio > 1 and (play.normal_asymmetric_playout_prob > 0 or in_handicap_games):
            key = min(budgets, key=budgets.__getitem__)
            weaker_share = 2 / (play.max_asymmetric_ratio + 1)
            needed = math.ceil((MIN_ASYMMETRIC_VISITS - 0.5) / weaker_share - 1e-9)  # visits are rounded
            if budgets[key] < needed:
                yield (
                    f"{key} = {budgets[key]} and maxAsymmetricRatio = {play.max_asymmetric_ratio:g} leave the weaker "
                    f"side under {MIN_ASYMMETRIC_VISITS} visits: give it {needed} or more, or lower the ratio"
                )


def _limiting_key(search: SearchConfig) -> str:
    return "maxVisits" if search.full_visits == search.max_visits else "maxPlayouts"


def with_bot_names(config: Config, names: Sequence[str]) -> Config:
    """Returns the same match with its bots renamed. Characters that a config cannot hold become `?`."""
    assert config.match is not None
    bots = [bot.model_copy(update={"name": bot_name(name)}) for bot, name in zip(config.match.bots, names, strict=True)]
    return replace(config, match=config.match.model_copy(update={"bots": tuple(bots)}))


def with_bots(config: Config, names: Sequence[str], pairs: Sequence[tuple[int, int]], games: int) -> Config:
    """Returns a match with this gate's or match's settings, whose bots all search alike. `pairs` are (Black, White)."""
    assert config.match is not None
    changes = {
        "kind": "match",
        "games": games,
        "num_bots": len(names),
        "bots": [Bot(name=bot_name(name), search=config.search) for name in names],
        "include_bots": (0,),  # one bot makes no pair, so only `extra_pairs` play
        "secondary_bots": (),
        "extra_pairs": pairs,
        "extra_pairs_are_one_sided_bw": True,
    }
    return replace(config, match=MatchConfig.model_validate(dict(config.match) | changes))


def with_games(config: Config, games: int) -> Config:
    """Returns the same match with another number of games."""
    assert config.match is not None
    return replace(config, match=config.match.model_copy(update={"games": games}))


def bot_name(text: str) -> str:
    """Returns the text as a name that fits on one line of a config or a game record."""
    return one_line(text[:MAX_VALUE_LENGTH]).strip() or "?"


def one_line(text: str) -> str:
    """Returns the text with spaces for its tabs and line breaks, and `?` for other control characters."""
    return _NOT_TEXT.sub("?", _LINE_BREAKS.sub(" ", text))


class Key(NamedTuple):
    """One key of the `.cfg` file, and where its value lives in a `Config`."""

    name: str
    section: str
    attribute: str
    field: FieldInfo

    @property
    def shapes_data(self) -> bool:
        """True if the key affects which games and rows are made, and not only the speed or the files."""
        return self.section in ("search", "setup", "play", "match") or self.name in ("dataBoardLen", "nnRandomize")


@cache
def section_types() -> Mapping[str, type[Section]]:
    """Returns the type of each section that every config has, by its name."""
    others = "notices", "match", "start_boards", "revision", "earlier"
    return {name: kind for name, kind in get_type_hints(Config).items() if name not in others}


@cache
def all_keys(kind: Kind = "selfplay") -> Mapping[str, Key]:
    """Returns every key that the command reads, by name, in the schema's order. Per-bot keys are not included."""
    schemas: dict[str, type[Section]] = {**section_types(), "match": MatchKeys}
    keys = [
        Key(GAMES_KEY.get(kind, "") if attribute == "games" else info.alias or attribute, section, attribute, info)
        for section, schema in schemas.items()
        for attribute, info in schema.model_fields.items()
    ]
    return {key.name: key for key in keys if reads(kind, key.section, key.name)}
