"""Rates the players of matches and game records."""

import os
from collections.abc import Sequence

from katafleet.api.arguments import Location
from katafleet.coordinator.ratings.elo import PRIOR_GAMES
from katafleet.coordinator.ratings.table import Ratings, rate_players


def rate(
    sources: Location | Sequence[Location],
    *,
    job: str | None = None,
    prior_games: float = PRIOR_GAMES,
    black_advantage: bool = False,
) -> Ratings:
    """Compute Elo ratings from one or more stores, or folders or files of SGF records."""
    places = [sources] if isinstance(sources, str | os.PathLike) else sources
    return rate_players([os.fspath(place) for place in places], job, prior_games, black_advantage)
