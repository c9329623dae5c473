"""What a match's games come to, and what that means for a gate. Nothing here uses a store."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import Field

from katafleet.storage.documents import Count, DocumentPart

BASELINE, CANDIDATE = 0, 1
"""A gate's two bots."""

Verdict = Literal["passed", "failed"]

_TIE = Fraction(1, 10**10)
"""A tie passes, and so does what misses one only because a share such as 0.55 has no exact float."""


class GameResult(DocumentPart):
    """How one game between two bots ended."""

    black: Count
    white: Count
    """Indices into the match's bots."""
    winner: Literal["B", "W"] | None
    """As the record has it: None for a draw, no result, or a game that met the move limit."""
    white_points: Annotated[float, Field(ge=0, le=1)]
    """By the gatekeeper's rule, which scores a game at the move limit as it stands. Black gets the rest of 1."""

    def points_of(self, bot: int) -> Fraction:
        white_points = Fraction(self.white_points)
        return (bot == self.white) * white_points + (bot == self.black) * (1 - white_points)

    @property
    def winning_bot(self) -> int | None:
        return {"B": self.black, "W": self.white, None: None}[self.winner]


class Tally(DocumentPart):
    """How often each result came. The same games give an equal tally, in whatever order they are added."""

    counts: tuple[tuple[GameResult, Count], ...] = ()

    @classmethod
    def of(cls, results: Iterable[GameResult]) -> Self:
        return cls._sorted(Counter(results))

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> Self:
        total: Counter[GameResult] = Counter()
        for tally in tallies:
            total.update(dict(tally.counts))
        return cls._sorted(total)

    @classmethod
    def _sorted(cls, counts: Counter[GameResult]) -> Self:
        order = sorted(counts, key=lambda it: (it.black, it.white, it.winner or "", it.white_points))
        return cls(counts=tuple((result, counts[result]) for result in order))

    def __bool__(self) -> bool:
        return bool(self.counts)

    @property
    def games(self) -> int:
        return sum(count for _, count in self.counts)

    def games_of(self, bot: int) -> int:
        return sum(count for result, count in self.counts if bot in (result.black, result.white))

    def wins(self, bot: int) -> int:
        return sum(count for result, count in self.counts if result.winning_bot == bot)

    def points(self, bot: int) -> float:
        return float(_exact_points(self, bot))


def _exact_points(tally: Tally, bot: int) -> Fraction:
    return sum((count * result.points_of(bot) for result, count in tally.counts), Fraction())


def verdict(tally: Tally, planned_games: int, required_share: float) -> Verdict | None:
    """What all the planned games would give, if those that are left cannot change it.

    So it does not matter which games ended first. There is none before the first game, which shows that both nets play.
    """
    lacking, spare = _margins(tally, planned_games, required_share)
    return None if not tally else "passed" if lacking <= 0 else "failed" if spare < 0 else None


def games_to_verdict(tally: Tally, planned_games: int, required_share: float) -> int:
    """The fewest further games that could bring a verdict."""
    lacking, spare = _margins(tally, planned_games, required_share)
    return max(int(not tally), min(math.ceil(lacking), math.floor(spare) + 1))


def _margins(tally: Tally, planned_games: int, required_share: float) -> tuple[Fraction, Fraction]:
    """The points that the candidate has yet to win, and those that it can still afford to lose."""
    lacking = planned_games * Fraction(required_share) - _TIE - _exact_points(tally, CANDIDATE)
    return lacking, planned_games - tally.games - lacking
