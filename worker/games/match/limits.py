"""Decides how long each search of a match game may be."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from katafleet.configs import Config
from katafleet.configs.schema.search import SearchConfig
from katafleet.worker.go import PASS
from katafleet.worker.search.requests import HINT_VISITS_FACTOR

KEPT_SEARCHES = 16
MIN_TREE_VISITS = 1024
"""A bot that is limited by playouts has room for the visits of `KEPT_SEARCHES` searches, and at least for this many.

Its kept tree grows for as long as both sides play the moves that it expects. KataGo allocates as it goes, whereas our
trees have a fixed size. A search that finds its tree full makes fewer playouts.
"""


class Limits(NamedTuple):
    """A search's limits, as `SearchRequest` has them."""

    visits: int
    playouts: int | None


def turn_limits(search: SearchConfig, last_moves: Sequence[int], *, keeps_trees: bool, hinted: bool) -> Limits:
    """Return the limits of a bot's search. `last_moves` are the game's last three moves, or all if it has fewer."""
    factor: float = HINT_VISITS_FACTOR if hinted else 1
    if last_moves and last_moves[-1] == PASS:
        passed_twice = len(last_moves) >= 3 and last_moves[-3] == PASS
        factor *= search.search_factor_after_two_pass if passed_twice else search.search_factor_after_one_pass
    visits = math.ceil(search.max_visits * factor)
    if search.max_playouts is None:
        return Limits(visits, None)
    playouts = math.ceil(search.max_playouts * factor)
    room = max(KEPT_SEARCHES * search.max_playouts, MIN_TREE_VISITS) if keeps_trees else playouts
    return Limits(min(visits, room), playouts)


def largest_search(config: Config) -> int:
    """Return the most visits that the search of any turn of this match can end with."""
    assert config.match is not None
    keeps_trees, hinted = not config.match.clear_bot_before_search, config.setup.hint_poses_prob > 0
    return max(turn_limits(it, (), keeps_trees=keeps_trees, hinted=hinted).visits for it in config.playing_searches)
