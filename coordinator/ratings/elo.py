"""Elo ratings from the results of games, by the Bradley-Terry model.

Each player has a strength s, and Black wins with the chance 1 / (1 + exp(s_white - s_black - advantage)). The fit is
the most probable set of strengths, and its errors come from the curvature of the log posterior there. The priors are
those that KataGo's `summarize_sgfs.py` documents, so that both give the same numbers.

Shapes: P players, T terms, and K unknowns, which are the P strengths and then Black's advantage if it is estimated.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.common.errors import InputError
from katafleet.storage import Tally

ELO_PER_STRENGTH = 400 / math.log(10)
MAX_PLAYERS = 5000
"""The fit holds a few matrices of K by K, which have 200 MB each at this size."""
PRIOR_GAMES = 2.0
BLACK_POINTS: Mapping[str | None, float] = {"B": 1.0, "W": 0.0, None: 0.5}
"""By the winner."""
_PRIOR_RANGE = (0.001, 1e6)
_CENTRING = 0.001
"""The precision of a normal prior on the sum of the strengths, which games alone leave open."""
_MAX_STEPS = 200
_SETTLED = 1e-7

_Floats = NDArray[np.float64]


class Pairing(NamedTuple):
    """The games of two players in one choice of colours. A game that nobody won is half a point for each."""

    black: str
    white: str
    games: float
    black_points: float


class Estimate(NamedTuple):
    """An amount of Elo, and its standard error."""

    elo: float
    error: float


@dataclass(frozen=True)
class EloFit:
    """The most probable ratings, and how well they are known."""

    players: Mapping[str, int]
    """Each one's place among the unknowns."""
    elos: _Floats
    """[K]"""
    precision: _Floats
    """[K, K], per Elo squared."""

    @cached_property
    def covariance(self) -> _Floats:
        """[K, K]"""
        return np.linalg.inv(self.precision).astype(np.float64, copy=False)

    def rating(self, player: str) -> Estimate:
        """Its error takes the other players' ratings as known."""
        return self._unknown(self.players[player])

    def difference(self, player: str, other: str) -> Estimate:
        """How far `player` is above `other`. Its error allows for those of all the ratings."""
        i, j, covariance = self.players[player], self.players[other], self.covariance
        variance = covariance[i, i] + covariance[j, j] - 2 * covariance[i, j]
        return Estimate(float(self.elos[i] - self.elos[j]), math.sqrt(max(0.0, variance)))

    @property
    def black_advantage(self) -> Estimate | None:
        return self._unknown(-1) if len(self.elos) > len(self.players) else None

    def _unknown(self, place: int) -> Estimate:
        return Estimate(float(self.elos[place]), 1 / math.sqrt(self.precision[place, place]))


def pairings_of(tally: Tally, players: Sequence[str]) -> Iterator[Pairing]:
    """`players` names each bot. Only the winner counts, as in a game's record."""
    for result, games in tally.counts:
        yield Pairing(players[result.black], players[result.white], games, games * BLACK_POINTS[result.winner])


def check_prior(prior_games: float) -> None:
    low, high = _PRIOR_RANGE
    if not (prior_games == 0 or low <= prior_games <= high):
        raise InputError(f"--prior-games is {prior_games}: give 0, or a number from {low} to {high:,.0f}")


def fit_elo(
    pairings: Iterable[Pairing], *, prior_games: float = PRIOR_GAMES, first_player_advantage: bool = False
) -> EloFit:
    """`prior_games`: how many even games each player is taken to have played against one of Elo 0."""
    check_prior(prior_games)
    pairings = list(pairings)
    names = sorted({name for pairing in pairings for name in (pairing.black, pairing.white)})
    if len(names) > MAX_PLAYERS:
        raise InputError(f"the games have {len(names):,} players, and at most {MAX_PLAYERS:,} can be rated at once")
    played = [pairing for pairing in pairings if pairing.black != pairing.white and pairing.games]
    if not prior_games:
        _check_finite(names, played)
    players = {name: place for place, name in enumerate(names)}
    posterior = _Posterior(players, played, prior_games, first_player_advantage)
    strengths = posterior.peak()
    return EloFit(players, strengths * ELO_PER_STRENGTH, posterior.slopes(strengths)[1] / ELO_PER_STRENGTH**2)


class _Posterior:
    """A sum of binomial terms, in each of which the log odds are a signed sum of up to three unknowns."""

    def __init__(
        self, players: Mapping[str, int], played: Sequence[Pairing], prior_games: float, with_advantage: bool
    ) -> None:
        count = len(players)
        self._is_player = np.arange(count + with_advantage) < count  # [K]
        advantage = (count, 1) if with_advantage else (0, 0)
        terms = [((players[p.black], 1), (players[p.white], -1), advantage) for p in played]
        terms += [((unknown, 1), (0, 0), (0, 0)) for unknown in range(len(self._is_player))]
        self._unknowns, self._signs = np.array(terms).transpose(2, 0, 1)  # [T, 3] each
        even_games = np.where(self._is_player, prior_games, 2 * (1 + prior_games))
        self._games = np.concatenate([[p.games for p in played], even_games])  # [T]
        self._points = np.concatenate([[p.black_points for p in played], even_games / 2])  # [T]

    def peak(self) -> _Floats:
        """Newton's method. The log posterior is concave, so halving a step that goes too far always ends in a gain."""
        at = np.zeros(len(self._is_player))
        for _ in range(_MAX_STEPS):
            gradient, curvature = self.slopes(at)
            step, height = np.linalg.solve(curvature, gradient), self._height(at)
            while np.abs(step).max() > _SETTLED and self._height(at + step) < height:
                step /= 2
            at = at + step
            if np.abs(step).max() <= _SETTLED:
                break
        return at

    def slopes(self, at: _Floats) -> tuple[_Floats, _Floats]:
        """The gradient [K], and the Hessian [K, K] with its sign turned."""
        win, loss = np.exp(self._log_chances(at))
        surplus = self._points * loss - (self._games - self._points) * win
        gradient = -_CENTRING * at[self._is_player].sum() * self._is_player
        np.add.at(gradient, self._unknowns, surplus[:, None] * self._signs)
        curvature = np.outer(_CENTRING * self._is_player, self._is_player)
        products = (self._games * win * loss)[:, None, None] * self._signs[:, :, None] * self._signs[:, None, :]
        np.add.at(curvature, (self._unknowns[:, :, None], self._unknowns[:, None, :]), products)
        return gradient, curvature

    def _height(self, at: _Floats) -> float:
        log_win, log_loss = self._log_chances(at)
        centring = _CENTRING / 2 * at[self._is_player].sum() ** 2
        return float(self._points @ log_win + (self._games - self._points) @ log_loss - centring)

    def _log_chances(self, at: _Floats) -> _Floats:
        """[2, T]: of a win, and of a loss."""
        log_odds: _Floats = (at[self._unknowns] * self._signs).sum(axis=1)
        log_chances: _Floats = -np.logaddexp(0, np.stack([-log_odds, log_odds]))
        return log_chances


def groups(pairings: Iterable[Pairing]) -> list[set[str]]:
    """The sets of players that games link to each other, the largest first."""
    opponents: defaultdict[str, set[str]] = defaultdict(set)
    for black, white, _, _ in pairings:
        opponents[black].add(white)
        opponents[white].add(black)
    found: list[set[str]] = []
    placed: set[str] = set()
    for name in sorted(opponents):
        if name not in placed:
            found.append(_reached(name, opponents))
            placed |= found[-1]
    return sorted(found, key=len, reverse=True)


def _reached(start: str, links: Mapping[str, set[str]]) -> set[str]:
    reached, waiting = {start}, [start]
    while waiting:
        new = links.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def _check_finite(names: Sequence[str], played: Sequence[Pairing]) -> None:
    """With no prior, there is a peak only if a chain of points taken leads from each player to every other."""
    took_from: defaultdict[str, set[str]] = defaultdict(set)
    gave_to: defaultdict[str, set[str]] = defaultdict(set)
    for black, white, games, black_points in played:
        for taker, giver, points in ((black, white, black_points), (white, black, games - black_points)):
            if points:
                took_from[taker].add(giver)
                gave_to[giver].add(taker)
    for links in (took_from, gave_to):
        if apart := set(names) - _reached(names[0], links):
            raise InputError(
                f"with --prior-games 0 the gap between {names[0]!r} and {min(apart)!r} has no bound, since no games "
                "link them or one side won them all: give a small prior, such as 0.1"
            )
