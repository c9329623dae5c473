"""Random komi, fair komi, and the lead, which is how far komi is from fair.

Short searches give White's win minus loss at half points of komi. The *even* komi is where the straight line through
two neighbouring values is zero. Noise can give several such places, so which one is meant belongs to the definition:
it is the one that bisection finds between the komi that the net's leads point to and the nearest change of sign at 1,
2, 4, 8, 16 or 32 points from there. With no change of sign, it is in the last half point that bisection leaves.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from katafleet.worker.channels import KOMI_MARGIN
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.steps import Seat, Steps, search
from katafleet.worker.go import Position
from katafleet.worker.search.requests import SearchRequest

_MAX_JUMPS = 3
_SMALL_JUMP = 16
_REACHES = (1, 2, 4, 8, 16, 32)


def playable_komi(komi: float, position: Position) -> float:
    """The nearest half point that suits the board."""
    size = min(abs(komi), position.width * position.height + KOMI_MARGIN)
    half_points = math.floor(2 * size + 0.5)
    return (half_points if komi > 0 else -half_points) / 2


def _either_half_point(komi: float, position: Position, rng: Rng) -> float:
    return playable_komi(rng.rounded(2 * komi) / 2, position)


@dataclass(frozen=True)
class KomiNoise:
    """How one game's komi strays from its centre."""

    stdev: float
    allow_integer: bool
    toward_zero: bool

    def around(self, centre: float, position: Position, rng: Rng) -> float:
        komi = centre + self.stdev * rng.normal(within=3)
        if self.toward_zero:
            komi *= rng.random()
        komi = _either_half_point(komi, position, rng)
        if komi.is_integer() and not self.allow_integer:
            komi += rng.choice((-0.5, 0.5))
        return komi


class Balance(NamedTuple):
    """What a short search makes of a position at one komi."""

    white_lead: float
    white_win_loss: float

    def is_worse_than(self, before: "Balance") -> bool:
        """Whether the side that was ahead is clearly further ahead, by its chances or, while those are open, points."""
        by_points, by_chances = ((value > 0) - (value < 0) for value in before)
        points, chances = by_points * self.white_lead, by_chances * self.white_win_loss
        still_open = by_points * self.white_win_loss < 0.75
        return chances > abs(before.white_win_loss) + 0.1 or (still_open and points > abs(before.white_lead) + 5)


class _Sample(NamedTuple):
    komi: float
    white_win_loss: float


def _zero(low: _Sample, high: _Sample, *, beyond: float) -> float:
    """Where their line is zero, at most `beyond` outside them. If noise made it flat or falling, their middle."""
    if high.white_win_loss <= low.white_win_loss + 1e-30:
        return (low.komi + high.komi) / 2
    zero = low.komi - (high.komi - low.komi) * low.white_win_loss / (high.white_win_loss - low.white_win_loss)
    return min(max(zero, low.komi - beyond), high.komi + beyond)


class KomiFinder:
    """Looks for the komi at which a position is even, with a short search by each judge at each komi tried.

    `known` holds the answers from before a restart, and `on_answer` is told each new one.
    """

    def __init__(
        self,
        position: Position,
        judges: Sequence[Seat],
        visits: int,
        rng: Rng,
        *,
        known: dict[float, Balance] | None = None,
        on_answer: Callable[[float, Balance], None] | None = None,
    ) -> None:
        self._position = position.copy()
        self._actual_komi = position.komi
        self._judges = judges
        self._visits = visits
        self._rng = rng
        self._known = dict(known or {})
        self._on_answer = on_answer

    def fair_komi(self) -> Steps[float]:
        """One of the two half points around the even komi."""
        even = yield from self._even_komi()
        return _either_half_point(even, self._position, self._rng)

    def white_lead(self) -> Steps[float]:
        even = yield from self._even_komi()
        rules = self._position.rules
        if rules.scoring == "AREA" and not rules.has_button and not even.is_integer():
            even = yield from self._smoothed(even)
        return self._actual_komi - even

    def _even_komi(self) -> Steps[float]:
        near = yield from self._sample((yield from self._komi_by_lead()))
        ends = sorted([near, (yield from self._across_zero(near))])
        while ends[1].komi - ends[0].komi > 0.5:
            middle = yield from self._sample((ends[0].komi + ends[1].komi) / 2)
            ends[middle.white_win_loss >= 0] = middle
        return _zero(*ends, beyond=0)

    def _komi_by_lead(self) -> Steps[float]:
        """The end of a few jumps that cancel the lead, none longer than the last. One that backfires is halved."""
        komi, jump, before = self._actual_komi, math.inf, Balance(0, 0)
        for _ in range(_MAX_JUMPS):
            now = yield from self._balance(komi)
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

    def _across_zero(self, near: _Sample) -> Steps[_Sample]:
        """The nearest sample at which the side that is behind has caught up, or else the furthest."""
        towards = 1 if near.white_win_loss < 0 else -1
        for reach in _REACHES:
            far = yield from self._sample(near.komi + towards * reach)
            if towards * far.white_win_loss >= 0:
                break
        return far

    def _smoothed(self, even: float) -> Steps[float]:
        """Area scores go in steps of two points, so each value here is the mean of its two neighbours."""
        low, values = math.floor(2 * even) / 2, []
        for offset in (-0.5, 0.0, 0.5, 1.0):
            values.append((yield from self._sample(low + offset)).white_win_loss)
        return _zero(*(_Sample(low + end / 2, (values[end] + values[end + 2]) / 2) for end in (0, 1)), beyond=0.5)

    def _sample(self, komi: float) -> Steps[_Sample]:
        return _Sample(komi, (yield from self._balance(playable_komi(komi, self._position))).white_win_loss)

    def _balance(self, komi: float) -> Steps[Balance]:
        # Drawn even for a known komi, so that a resumed game draws the same seeds.
        seeds = [self._rng.request_seed() for _ in self._judges]
        if komi not in self._known:
            self._position.komi = komi
            white_lead = white_win_loss = 0.0
            for (bot, stakes), seed in zip(self._judges, seeds, strict=True):
                request = SearchRequest(self._position, stakes, seed, self._visits, plain_root=True, bot=bot)
                values = (yield from search(request)).values
                white_lead += values.white_lead / len(seeds)
                white_win_loss += (values.white_win - values.white_loss) / len(seeds)
            self._known[komi] = Balance(white_lead, white_win_loss)
            if self._on_answer is not None:
                self._on_answer(komi, self._known[komi])
        return self._known[komi]
