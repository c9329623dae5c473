"""Who plays whom in a match or a gate, and when a bot resigns."""

from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Literal

from pydantic import Field

from katafleet.configs.schema.base import Section
from katafleet.configs.schema.evaluator import PrecisionName
from katafleet.configs.schema.search import SearchConfig

MAX_BOTS = 256
MAX_GAMES = 10**15
GATE_BOT_NAMES = ("baseline", "candidate")
"""The names of a gate's two bots, until they are renamed after their nets."""

RANDOM_MODEL_FILE = "/dev/null"
"""As in KataGo, this `nnModelFile` stands for an untrained net."""

BotIndex = Annotated[int, Field(ge=0, le=4096)]


class Bot(Section):
    """One side of a match: a net and its search settings."""

    name: str
    model_file: str | None = None
    """The net's absolute path or URL. None if the config names none, as in a gate."""
    search: SearchConfig
    precision: PrecisionName | None = None
    """This bot's precision, which overrides the config's `nnPrecision`."""


class MatchKeys(Section):
    """The keys that apply to a match as a whole."""

    games: int = Field(
        1,
        ge=1,
        le=MAX_GAMES,
        alias="numGamesTotal",
        description="Games to play. A gate stops once its verdict is sure.",
    )
    num_bots: int = Field(1, ge=1, le=MAX_BOTS, description="Bots, numbered from 0. A lone bot plays itself.")
    include_bots: tuple[BotIndex, ...] = Field(
        (), description="The bots that all play each other, in both colours. Unless set, every bot."
    )
    secondary_bots: tuple[BotIndex, ...] = Field((), description="Bots among those that do not play one another.")
    extra_pairs: tuple[tuple[BotIndex, BotIndex], ...] = Field(
        (), description="More pairs for each round, such as `0-1,2-3`."
    )
    extra_pairs_are_one_sided_bw: bool = Field(
        False, alias="extraPairsAreOneSidedBW", description="The first bot of an extra pair plays only Black."
    )

    allow_resignation: bool = Field(False, description="Let a bot resign.")
    resign_threshold: float = Field(
        -0.9, ge=-1, le=0, description="A bot resigns when its win minus loss chance is below this."
    )
    resign_consec_turns: int = Field(
        5, ge=1, le=100, description="Turns in a row, counting both bots' searches, for which that must have held."
    )
    clear_bot_before_search: bool = Field(False, description="Start each search from an empty tree.")

    dynamic_self_komi_bonus_min: float = Field(
        0.0,
        ge=-100,
        le=100,
        multiple_of=0.5,
        description="Fewest points that a bot believes it has beyond the real komi.",
    )
    dynamic_self_komi_bonus_max: float = Field(0.0, ge=-100, le=100, multiple_of=0.5, description="Most such points.")
    dynamic_self_komi_win_loss_min: float = Field(
        -1.0, ge=-1, le=1, description="That bonus grows by half a point when the bot's win minus loss is below this."
    )
    dynamic_self_komi_win_loss_max: float = Field(1.0, ge=-1, le=1, description="It shrinks likewise above this.")

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """The (Black, White) bots of each game in one round."""
        included = [bot for bot in range(self.num_bots) if not self.include_bots or bot in self.include_bots]
        pairs: list[tuple[int, int]] = []
        for pair in combinations(included, 2):
            if not all(bot in self.secondary_bots for bot in pair):
                pairs += [pair, pair[::-1]]
        for pair in self.extra_pairs:
            pairs += [pair] if self.extra_pairs_are_one_sided_bw else [pair, pair[::-1]]
        return tuple(pairs) if pairs or self.num_bots > 1 else ((0, 0),)

    @property
    def playing_bots(self) -> tuple[int, ...]:
        """The bots that are in some pair, in order. The others need no net."""
        return tuple(sorted({bot for pair in self.pairs for bot in pair}))

    def conflicts(self) -> Iterator[str]:
        named = {"secondaryBots": self.secondary_bots, "extraPairs": [bot for pair in self.extra_pairs for bot in pair]}
        for key, bots in named.items():
            if max(bots, default=0) >= self.num_bots:
                yield f"{key} names bot {max(bots)}, but with numBots = {self.num_bots} the last is {self.num_bots - 1}"
        if not self.pairs:
            yield "includeBots and secondaryBots leave no two bots to play each other: add one, or set extraPairs"
        if self.dynamic_self_komi_bonus_min > self.dynamic_self_komi_bonus_max:
            yield "dynamicSelfKomiBonusMin is above dynamicSelfKomiBonusMax: lower it"
        if self.dynamic_self_komi_win_loss_min > self.dynamic_self_komi_win_loss_max:
            yield "dynamicSelfKomiWinLossMin is above dynamicSelfKomiWinLossMax: lower it"
        has_bonus = self.dynamic_self_komi_bonus_min or self.dynamic_self_komi_bonus_max
        if has_bonus and any(black == white for black, white in self.pairs):
            yield (
                "dynamicSelfKomiBonusMin and dynamicSelfKomiBonusMax cannot be used where a bot plays itself: "
                "make it two bots with numBots"
            )


class MatchConfig(MatchKeys):
    """A match or a gate: its bots, their pairs, and how their games end. In a gate, bot 1 is the candidate."""

    kind: Literal["match", "gatekeeper"]
    bots: tuple[Bot, ...]

    @property
    def is_gate(self) -> bool:
        return self.kind == "gatekeeper"
