"""Typed ways for a game to wait on the engine: `result = yield from search(request)`."""

from collections.abc import Generator
from typing import NamedTuple, TypeAlias, TypeVar

from katafleet.worker.games.rng import Rng
from katafleet.worker.go import Position
from katafleet.worker.search.requests import (
    EvalRequest,
    EvalResult,
    Request,
    Result,
    SearchRequest,
    SearchResult,
    Stakes,
)

_Value = TypeVar("_Value")

Steps: TypeAlias = Generator[Request, Result, _Value]
"""A part of a game that needs the engine, and ends in a value."""


class Seat(NamedTuple):
    """The bot that plays a colour, and what the results are worth to it. In selfplay, bot 0 has both colours."""

    bot: int
    stakes: Stakes


def search(request: SearchRequest) -> Steps[SearchResult]:
    result = yield request
    assert isinstance(result, SearchResult)
    return result


def evaluate(position: Position, stakes: Stakes, rng: Rng, bot: int = 0) -> Steps[EvalResult]:
    """The net's own view. As in KataGo, it is not told of a playout advantage outside a search."""
    result = yield EvalRequest(position, without_advantage(stakes), rng.request_seed(), bot=bot)
    assert isinstance(result, EvalResult)
    return result


def without_advantage(stakes: Stakes) -> Stakes:
    if stakes.white_playout_advantage == 0:
        return stakes
    return Stakes(stakes.draw_equivalent_wins_for_white, stakes.no_result_utility_for_white)
