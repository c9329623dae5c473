"""Random komi, fair komi, and the lead, which is how far komi is from fair."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from worker.games.dice import Dice
from worker.games.steps import Steps, search
from worker.go import Position
from worker.search.requests import SearchRequest, Stakes

_BEYOND_AREA = 20
"""Komi may exceed the board's area by this much, which is where the net's komi input is clipped."""
_MOST_JUMPS = 3
_SMALL_JUMP = 16
_BRACKETS = (1, 2, 4, 8, 16, 32)


def playable_komi(komi: float, position: Position) -> float:
    """The nearest half point that suits the board."""
    size = min(abs(komi), position.width * position.height + _BEYOND_AREA)
    half_points = math.floor(2 * size + 0.5)
    return (half_points if komi > 0 else -half_points) / 2


def _either_half_point(komi: float, position: Position, dice: Dice) -> float:
    return playable_komi(dice.rounded(2 * komi) / 2, position)


@dataclass(frozen=True)
class KomiNoise:
    """How one game's komi strays from its centre."""

    stdev: float
    allow_integer: bool
    toward_zero: bool

    def around(self, centre: float, position: Position, dice: Dice) -> float:
        komi = centre + self.stdev * dice.normal(within=3)
        if self.toward_zero:
            komi *= dice.random()
        komi = _either_half_point(komi, position, dice)
        if komi.is_integer() and not self.allow_integer:
            komi += dice.choice((-0.5, 0.5))
        return komi


class Balance(NamedTuple):
    """What a short search makes of a position at one komi."""

    white_lead: float
    white_win_loss: float


class KomiFinder:
    """Looks for the komi at which a position is even, with one short search for each komi tried.

    `known` holds the answers from before a restart, and `on_answer` is told each new one.
    """

    def __init__(
        self,
        position: Position,
        stakes: Stakes,
        visits: int,
        dice: Dice,
        *,
        known: dict[float, Balance] | None = None,
        on_answer: Callable[[float, Balance], None] | None = None,
    ) -> None:
        self._position = position.copy()
        self._actual_komi = position.komi
        self._stakes = stakes
        self._visits = visits
        self._dice = dice
        self._known = dict(known or {})
        self._on_answer = on_answer

    def fair_komi(self) -> Steps[float]:
        """One of the two half points around the even komi."""
        even = yield from self._even_komi()
        return _either_half_point(even, self._position, self._dice)

    def white_lead(self) -> Steps[float]:
        even = yield from self._even_komi()
        rules = self._position.rules
        if rules.scoring == "AREA" and not rules.has_button and not even.is_integer():
            even = yield from self._smoothed(even)
        return self._actual_komi - even

    def _even_komi(self) -> Steps[float]:
        """Where White's chance of winning crosses that of losing."""
        guess = yield from self._follow_lead()
        guess_value = yield from self._win_loss(guess)

        direction = 1 if guess_value < 0 else -1
        for distance in _BRACKETS:
            far = guess + direction * distance
            far_value = yield from self._win_loss(far)
            if direction * far_value >= 0:
                break
        (low, low_value), (high, high_value) = sorted([(guess, guess_value), (far, far_value)])

        while high - low > 0.5:
            middle = (low + high) / 2
            value = yield from self._win_loss(middle)
            if value < 0:
                low, low_value = middle, value
            else:
                high, high_value = middle, value
        return min(max(_crossing(low, low_value, high_value), low), high)

    def _follow_lead(self) -> Steps[float]:
        """Get near the even komi in a few jumps, each as long as the lead that the net claims."""
        komi = self._actual_komi
        longest, jump = math.inf, 0.0
        before: Balance | None = None
        for _ in range(_MOST_JUMPS):
            now = yield from self._balance(komi)
            if before is not None and _got_worse(before, now):
                return playable_komi(komi - jump / 2, self._position)
            jump = min(max(-now.white_lead, -longest), longest)
            # KataGo distrusts a lead that the win rate contradicts on this side only.
            if jump > 0 and now.white_win_loss > 0:
                break
            komi = playable_komi(komi + jump, self._position)
            before, longest = now, abs(jump)
            if longest < _SMALL_JUMP:
                break
        return komi

    def _smoothed(self, even: float) -> Steps[float]:
        """Area scores go in steps of two points, so the win rate is a staircase in komi. Average over a whole point."""
        low = math.floor(2 * even) / 2
        values = []
        for offset in (-0.5, 0.0, 0.5, 1.0):
            values.append((yield from self._win_loss(low + offset)))
        crossing = _crossing(low, (values[0] + values[2]) / 2, (values[1] + values[3]) / 2)
        return min(max(crossing, low - 0.5), low + 1)

    def _win_loss(self, komi: float) -> Steps[float]:
        balance = yield from self._balance(playable_komi(komi, self._position))
        return balance.white_win_loss

    def _balance(self, komi: float) -> Steps[Balance]:
        seed = self._dice.request_seed()  # drawn even for a known komi, so that a resumed game draws the same seeds
        if komi not in self._known:
            self._position.komi = komi
            result = yield from search(SearchRequest(self._position, self._stakes, seed, self._visits, plain_root=True))
            values = result.values
            self._known[komi] = Balance(values.white_lead, values.white_win - values.white_loss)
            if self._on_answer is not None:
                self._on_answer(komi, self._known[komi])
        return self._known[komi]


def _crossing(low: float, low_value: float, high_value: float) -> float:
    """The zero of the line through the values at `low` and half a point above. If noise made it fall, the middle."""
    if high_value <= low_value + 1e-30:
        return low + 0.25
    return low - 0.5 * low_value / (high_value - low_value)


def _got_worse(before: Balance, now: Balance) -> bool:
    """Whether a jump in komi left the side that was ahead clearly further ahead."""
    for side in (1, -1):
        lead_before, win_loss_before = side * before.white_lead, side * before.white_win_loss
        lead, win_loss = side * now.white_lead, side * now.white_win_loss
        if lead_before > 0 and lead > lead_before + 5 and win_loss < 0.75:
            return True
        if win_loss_before > 0 and win_loss > win_loss_before + 0.1:
            return True
    return False
