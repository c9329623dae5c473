"""Chooses the visits and settings of each turn's search, and the training weight of its row."""

import math
from collections.abc import Callable
from typing import NamedTuple

from katafleet.configs import Config
from katafleet.worker.games.match.limits import largest_search
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.setup import Kind
from katafleet.worker.go import NO_MOVE, WHITE, Position
from katafleet.worker.search.requests import HINT_VISITS_FACTOR, WARM_UP_VISITS, SearchRequest, Stakes

_TURNS_AFTER_HINT = 6
"""Cheap searches are half as likely in this many turns from a hint, so that they are recorded more often."""


class Budget(NamedTuple):
    """A turn's search request, and its training weight in rows."""

    request: SearchRequest
    weight: float


def max_search_visits(config: Config) -> int:
    """The largest number of visits that any search of a game under this config can request."""
    play = config.play
    if config.match is not None:
        return max(play.compensate_komi_visits, largest_search(config))
    full = config.search.full_visits * (HINT_VISITS_FACTOR if config.setup.hint_poses_prob else 1)
    turn = math.ceil(full * _visit_factor(max_playout_advantage(config)))
    turn += WARM_UP_VISITS if config.search.max_playouts else 0
    return max(turn, play.compensate_komi_visits, play.estimate_lead_visits, *map(max_search_visits, config.earlier))


def max_playout_advantage(config: Config) -> float:
    """The largest playout advantage that this config can draw, in doublings."""
    play = config.play
    possible = play.normal_asymmetric_playout_prob > 0 or play.handicap_asymmetric_playout_prob > 0
    return math.log2(play.max_asymmetric_ratio) if possible else 0.0


def cheap_chance(config: Config, kind: Kind, turn: int) -> float:
    """The probability that a game's `turn`-th searched move gets a cheap search."""
    if kind is Kind.HINT and turn == 0:
        return 0.0
    follows_hint = kind in (Kind.HINT, Kind.HINT_FORK) and turn < _TURNS_AFTER_HINT
    return config.play.cheap_search_prob / (2 if follows_hint else 1)


def draw_budget(
    config: Config,
    position: Position,
    stakes: Stakes,
    rng: Rng,
    *,
    cheap: bool,
    has_tree: bool,
    last_win_losses: Callable[[int], list[float]],
    hint_move: int = NO_MOVE,
) -> Budget:
    """Build the search request for a turn, and compute its training weight.

    `has_tree` is True if the engine's last search for this game was of the previous turn. `last_win_losses(n)` returns
    White's win minus loss on each of the last n turns.
    """
    play, advantage = config.play, stakes.white_playout_advantage
    is_hinted, cut = hint_move != NO_MOVE, 0.0
    if is_hinted:
        weight = 1.0
    elif cheap:
        weight = play.cheap_search_target_weight
    else:
        cut = _reduction(config, last_win_losses(play.reduce_visits_threshold_lookback)) if play.reduce_visits else 0.0
        weight = 1 + cut * (play.reduced_visits_weight - 1)

    def for_this_turn(limit: int) -> int:
        if is_hinted:
            limit *= HINT_VISITS_FACTOR
        else:
            limit = play.cheap_search_visits if cheap else round(limit + cut * (play.reduced_visits_min - limit))
        return max(1, round(limit * _visit_factor(advantage if position.to_move == WHITE else -advantage)))

    visits, playouts = for_this_turn(config.search.max_visits), None
    if config.search.max_playouts:
        playouts = for_this_turn(config.search.max_playouts)
        visits = min(visits, playouts + WARM_UP_VISITS)  # only cheap searches keep more, and their two limits are equal
    unrecorded, is_full = cheap and weight == 0, not (cheap or cut or advantage)
    # A kept tree would hand the weaker side the visits of the stronger.
    fresh = bool(advantage) or not unrecorded
    request = SearchRequest(
        position,
        stakes,
        rng.request_seed(),
        visits,
        plain_root=unrecorded,
        keep_tree=has_tree and not fresh,
        warm_up=fresh and not (is_full or is_hinted) and visits > WARM_UP_VISITS,
        hint_move=hint_move,
        playouts=playouts,
    )
    return Budget(request, weight)


def _visit_factor(mover_advantage: float) -> float:
    """The factor on the mover's visits. The two sides' add up to 2, so an asymmetric game costs no more."""
    return 2 / (1 + math.exp2(-mover_advantage))


def _reduction(config: Config, white_win_losses: list[float]) -> float:
    """How far to reduce visits: from 0 in an undecided game to 1 if one side was sure to win on all these turns."""
    threshold = config.play.reduce_visits_threshold
    if len(white_win_losses) < max(1, config.play.reduce_visits_threshold_lookback):
        return 0.0
    certainty = min(1.0, max(min(white_win_losses), -max(white_win_losses)))
    return (max(0.0, certainty - threshold) / (1 - threshold)) ** 2
