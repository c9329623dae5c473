"""The statistics that a commit records about its games, so that `data stats` need not read the data files."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from katafleet.storage.documents import Count, DocumentPart

Result = Literal["black", "white", "draw", "no_result", "move_limit"]


class Moments(NamedTuple):
    """Weighted sums of a value over games, from which its mean and variance follow."""

    weight: float = 0.0
    weight_squares: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, value: float, weight: float = 1.0, games: int = 1) -> "Moments":
        return cls(games * weight, games * weight**2, games * weight * value, games * weight * value**2)

    @classmethod
    def sum(cls, parts: Iterable["Moments"]) -> "Moments":
        return cls(*map(sum, zip(*parts, strict=True)))

    def without(self, part: "Moments") -> "Moments":
        return Moments(*(own - other for own, other in zip(self, part, strict=True)))

    @property
    def mean(self) -> float | None:
        return self.total / self.weight if self.weight else None

    @property
    def games(self) -> float:
        """The effective sample size: how many games of equal weight would give as precise a mean."""
        return self.weight**2 / self.weight_squares if self.weight else 0.0

    @property
    def variance(self) -> float:
        return max(0.0, self.squares / self.weight - (self.total / self.weight) ** 2) if self.weight else 0.0


class GameSums(DocumentPart):
    """The statistics of the games in one file."""

    results: dict[Result, Count]
    moves: Moments
    komi: Moments
    policy_entropy: Moments
    """Each game's value is the mean over its rows, and its weight is their number."""
