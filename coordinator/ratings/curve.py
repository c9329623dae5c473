"""Computes a selfplay job's Elo curve from its rating matches."""

import math
from functools import lru_cache
from itertools import pairwise

from katafleet.coordinator.ratings.elo import MAX_PLAYERS, Pairing, fit_elo, pairings_of
from katafleet.coordinator.status import NetRating
from katafleet.storage import BotNet, MatchSpec, Tally

MAX_POINTS = 200
_ANCHOR_GAMES = 0.001
"""A very weak prior. The usual one pulls every net towards Elo 0, which would flatten a curve that spans thousands."""


@lru_cache(maxsize=64)
def elo_curve(matches: tuple[tuple[MatchSpec, Tally], ...]) -> list[NetRating]:
    """Return the nets' ratings from finished matches, oldest first. A long curve is downsampled, keeping both ends."""
    nets: dict[str, BotNet] = {}
    games: dict[str, int] = {}
    pairings: list[Pairing] = []
    for match, tally in matches[-MAX_PLAYERS // 2 :]:
        newest, *opponents = match.nets
        for bot, net in reversed(list(enumerate(match.nets))):
            nets.setdefault(net.sha256, net)
            games[net.sha256] = games.get(net.sha256, 0) + tally.games_of(bot)
        pairings += pairings_of(tally, [net.sha256 for net in match.nets])
        # Adding one drawn game with each opponent keeps the gap finite if one side won every game.
        pairings += [Pairing(newest.sha256, opponent.sha256, 1, 0.5) for opponent in opponents]
    if not nets:
        return []
    fit, order = fit_elo(pairings, prior_games=_ANCHOR_GAMES), list(nets)
    gains = [(None, None), *(fit.difference(later, earlier) for earlier, later in pairwise(order))]
    points = []
    for net, (gain, gain_error) in zip(nets.values(), gains, strict=True):
        elo, elo_error = fit.difference(net.sha256, order[0])
        points.append(
            NetRating(
                name=net.name,
                rows=net.rows or 0,
                gpu_hours=(net.device_seconds or 0) / 3600,
                games=games[net.sha256],
                elo=elo,
                elo_error=elo_error,
                gain=gain,
                gain_error=gain_error,
            )
        )
    return [points[0], *points[: 0 : -math.ceil(len(points) / MAX_POINTS)][::-1]]
