"""Computes a selfplay job's Elo curve from its rating matches."""

import math
from collections import Counter
from functools import lru_cache

from katafleet.coordinator.ratings.elo import MAX_PLAYERS, Pairing, fit_elo, pairings_of
from katafleet.coordinator.status import NetRating
from katafleet.storage import BotNet, MatchSpec, Tally

MAX_POINTS = 200
_PRIOR_GAMES = 0.001
"""A very weak prior. The usual one pulls every net towards Elo 0, which would flatten a curve that spans thousands."""


@lru_cache(maxsize=64)
def elo_curve(matches: tuple[tuple[MatchSpec, Tally], ...]) -> tuple[list[NetRating], NetRating | None]:
    """Return the ratings from finished matches: of the job's nets, oldest first, and of its latest anchor.

    A long curve is downsampled, keeping both ends.
    """
    nets: dict[str, BotNet] = {}
    games: Counter[str] = Counter()
    pairings: list[Pairing] = []
    anchor_draws: dict[str, Pairing] = {}
    anchor = None
    for match, tally in matches[-MAX_PLAYERS // 2 :]:
        newest, *opponents = match.own_nets
        for net in reversed(match.own_nets):
            nets.setdefault(net.sha256, net)
        games.update({net.sha256: tally.games_of(bot) for bot, net in enumerate(match.nets)})
        pairings += pairings_of(tally, [net.sha256 for net in match.nets])
        # Adding one drawn game with each opponent keeps the gap finite if one side won every game. An anchor may sweep
        # every match, so it gets only one in all. More would pull the job's nets towards each other.
        pairings += [Pairing(newest.sha256, opponent.sha256, 1, 0.5) for opponent in opponents]
        if match.has_anchor:
            anchor = match.nets[-1]
            anchor_draws[anchor.sha256] = Pairing(newest.sha256, anchor.sha256, 1, 0.5)
    if not nets:
        return [], None
    fit, order = fit_elo([*pairings, *anchor_draws.values()], prior_games=_PRIOR_GAMES), list(nets)

    def rating(net: BotNet, earlier: str | None = None) -> NetRating:
        elo, elo_error = fit.difference(net.sha256, order[0])
        gain, gain_error = fit.difference(net.sha256, earlier) if earlier else (None, None)
        return NetRating(
            name=net.name,
            rows=net.rows or 0,
            gpu_hours=(net.device_seconds or 0) / 3600,
            games=games[net.sha256],
            elo=elo,
            elo_error=elo_error,
            gain=gain,
            gain_error=gain_error,
        )

    points = list(map(rating, nets.values(), [None, *order]))
    shown = [points[0], *points[: 0 : -math.ceil(len(points) / MAX_POINTS)][::-1]]
    return shown, rating(anchor) if anchor else None
