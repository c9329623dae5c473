"""Random komi, fair komi, and the lead, which is how far komi is from fair.

Short searches give White's win minus loss at multiples of half a point of komi. The *even* komi is the zero of the
linear interpolation between two neighbouring values. Noise can give several zeros, so the method is part of the
definition: start at the komi that the net's lead estimates suggest, find the nearest change of sign at 1, 2, 4, 8, 16
or 32 points from there, and bisect. With no change of sign, the result is in the last interval that bisection leaves.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from katafleet.worker.channels import KOMI_MARGIN
from katafleet.worker.games.coroutines import GameCoroutine, Seat, search
from katafleet.worker.games.rng import Rng
from katafleet.worker.go import Position
from katafleet.worker.search.requests import SearchRequest

_MAX_JUMPS = 3
_SMALL_JUMP = 16
_BRACKET_DISTANCES = (1, 2, 4, 8, 16, 32)


def playable_komi(komi: float, position: Position) -> float:
    """Round komi to the nearest half point, within the limit for the position's board."""
    size = min(abs(komi), position.width * position.height + KOMI_MARGIN)
    half_points = math.floor(2 * size + 0.5)
    return (half_points if komi > 0 else -half_points) / 2


def _either_half_point(komi: float, position: Position, rng: Rng) -> float:
    return playable_komi(rng.rounded(2 * komi) / 2, position)


@dataclass(frozen=True)
class KomiNoise:
    """The random noise that one game adds to its komi."""

    stdev: float
    allow_integer: bool
    toward_zero: bool

    def around(self, centre: float, position: Position, rng: Rng) -> float:
        """Draw a playable komi around `centre`."""
        komi = centre + self.stdev * rng.normal(within=3)
        if self.toward_zero:
            komi *= rng.random()
        komi = _either_half_point(komi, position, rng)
        if komi.is_integer() and not self.allow_integer:
            komi += rng.choice((-0.5, 0.5))
        return komi


class KomiEval(NamedTuple):
    """The result of a short search of a position at one komi."""

    white_lead: float
    white_win_loss: float

    def is_worse_than(self, before: "KomiEval") -> bool:
        """Whether the side that led in `before` is now clearly further ahead.

        That is judged by the win rate, and also by points while the win rate is not yet extreme.
        """
        by_points, by_chances = ((value > 0) - (value < 0) for value in before)
        points, chances = by_points * self.white_lead, by_chances * self.white_win_loss
        still_open = by_points * self.white_win_loss < 0.75
        return chances > abs(before.white_win_loss) + 0.1 or (still_open and points > abs(before.white_lead) + 5)


class _Sample(NamedTuple):
    komi: float
    white_win_loss: float


def _zero(low: _Sample, high: _Sample, *, beyond: float) -> float:
    """The komi at which the line through two samples is zero, clamped to at most `beyond` outside them.

    If noise made the line flat or falling, this is their midpoint.
    """
    if high.white_win_loss <= low.white_win_loss + 1e-30:
        return (low.komi + high.komi) / 2
    zero = low.komi - (high.komi - low.komi) * low.white_win_loss / (high.white_win_loss - low.white_win_loss)
    return min(max(zero, low.komi - beyond), high.komi + beyond)


class KomiFinder:
    """Finds the komi at which a position is even. Each komi tried gets a short search by each of `seats`.

    `known` has the evaluations from before a restart, and `on_eval` is called with each new one.
    """

    def __init__(
        self,
        position: Position,
        seats: Sequence[Seat],
        visits: int,
        rng: Rng,
        *,
        known: dict[float, KomiEval] | None = None,
        on_eval: Callable[[float, KomiEval], None] | None = None,
    ) -> None:
        self._position = position.copy()
        self._actual_komi = position.komi
        self._seats = seats
        self._visits = visits
        self._rng = rng
        self._known = dict(known or {})
        self._on_eval = on_eval

    def fair_komi(self) -> GameCoroutine[float]:
        """Return the even komi, rounded at random to one of the two nearest half points."""
        even = yield from self._even_komi()
        return _either_half_point(even, self._position, self._rng)

    def white_lead(self) -> GameCoroutine[float]:
        """Return White's lead in points: the position's komi minus the even komi."""
        even = yield from self._even_komi()
        rules = self._position.rules
        if rules.scoring == "AREA" and not rules.has_button and not even.is_integer():
            even = yield from self._smoothed(even)
        return self._actual_komi - even

    def _even_komi(self) -> GameCoroutine[float]:
        near = yield from self._sample((yield from self._komi_by_lead()))
        ends = sorted([near, (yield from self._across_zero(near))])
        while ends[1].komi - ends[0].komi > 0.5:
            middle = yield from self._sample((ends[0].komi + ends[1].komi) / 2)
            ends[middle.white_win_loss >= 0] = middle
        return _zero(*ends, beyond=0)

    def _komi_by_lead(self) -> GameCoroutine[float]:
        """Estimate the even komi by a few jumps that cancel the lead, each no longer than the one before.

        A jump that makes the position less even is halved, and is the last.
        """
        komi, jump, before = self._actual_komi, math.inf, KomiEval(0, 0)
        for _ in range(_MAX_JUMPS):
            now = yield from self._evaluate_at(komi)
            if now.is_worse_than(before):
                return playable_komi(komi - jump / 2, self._position)
            # KataGo distrusts a lead that the win rate contradicts on this side only.
            if now.white_lead < 0 < now.white_win_loss:
                break
            jump, before = -math.copysign(min(abs(now.white_lead), abs(jump)), now.white_lead), now
            komi = playable_komi(komi + jump, self._position)
            if abs(jump) < _SMALL_JUMP:
                break
        return komi

    def _across_zero(self, near: _Sample) -> GameCoroutine[_Sample]:
        """Return the nearest sample at which the losing side has caught up, or the furthest if there is none."""
        towards = 1 if near.white_win_loss < 0 else -1
        for distance in _BRACKET_DISTANCES:
            far = yield from self._sample(near.komi + towards * distance)
            if towards * far.white_win_loss >= 0:
                break
        return far

    def _smoothed(self, even: float) -> GameCoroutine[float]:
        """Recompute the even komi with each value replaced by the mean of its two neighbours.

        Area scores come in steps of two points, which makes the raw values uneven.
        """
        low, values = math.floor(2 * even) / 2, []
        for offset in (-0.5, 0.0, 0.5, 1.0):
            values.append((yield from self._sample(low + offset)).white_win_loss)
        return _zero(*(_Sample(low + end / 2, (values[end] + values[end + 2]) / 2) for end in (0, 1)), beyond=0.5)

    def _sample(self, komi: float) -> GameCoroutine[_Sample]:
        return _Sample(komi, (yield from self._evaluate_at(playable_komi(komi, self._position))).white_win_loss)

    def _evaluate_at(self, komi: float) -> GameCoroutine[KomiEval]:
        # Drawn even for a known komi, so that a resumed game draws the same seeds.
        seeds = [self._rng.request_seed() for _ in self._seats]
        if komi not in self._known:
            self._position.komi = komi
            white_lead = white_win_loss = 0.0
            for seat, seed in zip(self._seats, seeds, strict=True):
                stakes = seat.stakes_in(self._position)
                request = SearchRequest(self._position, stakes, seed, self._visits, plain_root=True, bot=seat.bot)
                values = (yield from search(request)).values
                white_lead += values.white_lead / len(seeds)
                white_win_loss += (values.white_win - values.white_loss) / len(seeds)
            self._known[komi] = KomiEval(white_lead, white_win_loss)
            if self._on_eval is not None:
                self._on_eval(komi, self._known[komi])
        return self._known[komi]
