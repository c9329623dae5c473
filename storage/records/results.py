"""Tallies a match's results, and computes a gate's verdict from them. Nothing here uses a store."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import Field

from katafleet.storage.documents import Count, DocumentPart

BASELINE, CANDIDATE = 0, 1
"""The indices of a gate's two bots."""

Verdict = Literal["passed", "failed"]

_TIE = Fraction(1, 10**10)
"""A tolerance that lets a tie pass even when a share such as 0.55 has no exact float."""


class GameResult(DocumentPart):
    """How one game between two bots ended."""

    black: Count
    white: Count
    """`black` and `white` are indices into the match's bots."""
    winner: Literal["B", "W"] | None
    """The winner in the game's record. None for a draw, no result, or a game that reached the move limit."""
    white_points: Annotated[float, Field(ge=0, le=1)]
    """White's share of the point; Black gets the rest. As in the gatekeeper, a game at the move limit is scored."""

    def points_of(self, bot: int) -> Fraction:
        white_points = Fraction(self.white_points)
        return (bot == self.white) * white_points + (bot == self.black) * (1 - white_points)

    @property
    def winning_bot(self) -> int | None:
        return {"B": self.black, "W": self.white, None: None}[self.winner]


class Tally(DocumentPart):
    """The count of each distinct result. The same games give an equal tally, in whatever order they are added."""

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
    """Returns a gate's verdict once the remaining planned games can no longer change it, and otherwise None.

    So the order in which games end does not matter. At least one game is needed, to show that both nets can play.
    """
    lacking, spare = _margins(tally, planned_games, required_share)
    return None if not tally else "passed" if lacking <= 0 else "failed" if spare < 0 else None


def games_to_verdict(tally: Tally, planned_games: int, required_share: float) -> int:
    """Returns the smallest number of further games that could decide the verdict."""
    lacking, spare = _margins(tally, planned_games, required_share)
    return max(int(not tally), min(math.ceil(lacking), math.floor(spare) + 1))


def _margins(tally: Tally, planned_games: int, required_share: float) -> tuple[Fraction, Fraction]:
    """Returns the points that the candidate still has to win, and those that it can still afford to lose."""
    lacking = planned_games * Fraction(required_share) - _TIE - _exact_points(tally, CANDIDATE)
    return lacking, planned_games - tally.games - lacking
