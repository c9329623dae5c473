"""Fits Elo ratings to the results of games, with the Bradley-Terry model.

Each player has a strength s, and Black wins with probability 1 / (1 + exp(s_white - s_black - advantage)). The fit is
the maximum a posteriori estimate, and its errors come from the curvature of the log posterior there. The priors are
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
"""The fit holds a few K by K matrices, which take 200 MB each at this size."""
PRIOR_GAMES = 2.0
BLACK_POINTS: Mapping[str | None, float] = {"B": 1.0, "W": 0.0, None: 0.5}
"""Black's points for a game, by its winner."""
_PRIOR_RANGE = (0.001, 1e6)
_CENTRING = 0.001
"""The precision of a normal prior on the sum of the strengths, which the games alone do not determine."""
_MAX_STEPS = 200
_TOLERANCE = 1e-7

_Floats = NDArray[np.float64]


class Pairing(NamedTuple):
    """The totals of the games with one player as Black and another as White. A game with no winner is half a point."""

    black: str
    white: str
    games: float
    black_points: float


class Estimate(NamedTuple):
    """An Elo rating or difference, and its standard error."""

    elo: float
    error: float


@dataclass(frozen=True)
class EloFit:
    """The fitted ratings and their uncertainty."""

    players: Mapping[str, int]
    """Each player's index among the unknowns."""
    elos: _Floats
    """The unknowns in Elo, [K]."""
    precision: _Floats
    """The precision matrix in 1 / Elo squared, [K, K]."""

    @cached_property
    def covariance(self) -> _Floats:
        """The covariance matrix of the unknowns, [K, K]."""
        return np.linalg.inv(self.precision).astype(np.float64, copy=False)

    def rating(self, player: str) -> Estimate:
        """Return a player's rating. Its error treats the other players' ratings as known."""
        return self._unknown(self.players[player])

    def difference(self, player: str, other: str) -> Estimate:
        """Return how far `player` is above `other`. Its error includes the uncertainty of all the ratings."""
        i, j, covariance = self.players[player], self.players[other], self.covariance
        variance = covariance[i, i] + covariance[j, j] - 2 * covariance[i, j]
        return Estimate(float(self.elos[i] - self.elos[j]), math.sqrt(max(0.0, variance)))

    @property
    def black_advantage(self) -> Estimate | None:
        return self._unknown(-1) if len(self.elos) > len(self.players) else None

    def _unknown(self, place: int) -> Estimate:
        return Estimate(float(self.elos[place]), 1 / math.sqrt(self.precision[place, place]))


def pairings_of(tally: Tally, players: Sequence[str]) -> Iterator[Pairing]:
    """Convert a match's tally to pairings, with `players` naming each bot. Only the winner counts, as in an SGF."""
    for result, games in tally.counts:
        yield Pairing(players[result.black], players[result.white], games, games * BLACK_POINTS[result.winner])


def check_prior(prior_games: float) -> None:
    low, high = _PRIOR_RANGE
    if not (prior_games == 0 or low <= prior_games <= high):
        raise InputError(f"--prior-games is {prior_games}: give 0, or a number from {low} to {high:,.0f}")


def fit_elo(
    pairings: Iterable[Pairing], *, prior_games: float = PRIOR_GAMES, first_player_advantage: bool = False
) -> EloFit:
    """Fit ratings to the pairings. As a prior, each player is given `prior_games` drawn games against Elo 0."""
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
    strengths = posterior.maximise()
    return EloFit(players, strengths * ELO_PER_STRENGTH, posterior.derivatives(strengths)[1] / ELO_PER_STRENGTH**2)


class _Posterior:
    """The log posterior: a sum of binomial terms, whose log odds are each a signed sum of up to three unknowns."""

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

    def maximise(self) -> _Floats:
        """Return the unknowns [K] that maximise the posterior, by Newton's method.

        The log posterior is concave, so halving a step that overshoots always leads to an improvement.
        """
        at = np.zeros(len(self._is_player))
        for _ in range(_MAX_STEPS):
            gradient, curvature = self.derivatives(at)
            step, log_density = np.linalg.solve(curvature, gradient), self._log_density(at)
            while np.abs(step).max() > _TOLERANCE and self._log_density(at + step) < log_density:
                step /= 2
            at = at + step
            if np.abs(step).max() <= _TOLERANCE:
                break
        return at

    def derivatives(self, at: _Floats) -> tuple[_Floats, _Floats]:
        """Return the log posterior's gradient [K] and its negated Hessian [K, K]."""
        win, loss = np.exp(self._log_probabilities(at))
        surplus = self._points * loss - (self._games - self._points) * win
        gradient = -_CENTRING * at[self._is_player].sum() * self._is_player
        np.add.at(gradient, self._unknowns, surplus[:, None] * self._signs)
        curvature = np.outer(_CENTRING * self._is_player, self._is_player)
        products = (self._games * win * loss)[:, None, None] * self._signs[:, :, None] * self._signs[:, None, :]
        np.add.at(curvature, (self._unknowns[:, :, None], self._unknowns[:, None, :]), products)
        return gradient, curvature

    def _log_density(self, at: _Floats) -> float:
        log_win, log_loss = self._log_probabilities(at)
        centring = _CENTRING / 2 * at[self._is_player].sum() ** 2
        return float(self._points @ log_win + (self._games - self._points) @ log_loss - centring)

    def _log_probabilities(self, at: _Floats) -> _Floats:
        """Return each term's log probabilities of a win and of a loss, [2, T]."""
        log_odds: _Floats = (at[self._unknowns] * self._signs).sum(axis=1)
        log_probabilities: _Floats = -np.logaddexp(0, np.stack([-log_odds, log_odds]))
        return log_probabilities


def groups(pairings: Iterable[Pairing]) -> list[set[str]]:
    """Return the sets of players that are connected by games, the largest first."""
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
    """Raise `InputError` if the ratings have no finite maximum without a prior.

    There is one only if each player is linked to every other by a chain of players who each took points from the next.
    """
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
