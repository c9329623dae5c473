"""Typed helpers with which a game's coroutine waits for the engine: `result = yield from search(request)`."""

from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar

from katafleet.worker.games.rng import Rng
from katafleet.worker.go import WHITE, Position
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

GameCoroutine: TypeAlias = Generator[Request, Result, _Value]
"""A generator that yields requests to the engine, is sent their results, and returns a value."""


class Seat(NamedTuple):
    """The bot that plays a colour, and how it values the game's outcomes. In selfplay, bot 0 has both colours."""

    bot: int
    stakes: Stakes
    mover_playout_advantage: float = 0.0
    """A playout advantage that the bot assumes for whichever side is to move at the root of its search."""

    def stakes_in(self, position: Position) -> Stakes:
        """Return the stakes of this bot's search of a position."""
        if not (advantage := self.mover_playout_advantage):
            return self.stakes
        return replace(self.stakes, white_playout_advantage=advantage if position.to_move == WHITE else -advantage)


def search(request: SearchRequest) -> GameCoroutine[SearchResult]:
    result = yield request
    assert isinstance(result, SearchResult)
    return result


def evaluate(position: Position, stakes: Stakes, rng: Rng, bot: int = 0) -> GameCoroutine[EvalResult]:
    """Evaluate a position with the net alone. As in KataGo, the playout advantage is zero outside a search."""
    result = yield EvalRequest(position, without_advantage(stakes), rng.request_seed(), bot=bot)
    assert isinstance(result, EvalResult)
    return result


def without_advantage(stakes: Stakes) -> Stakes:
    if stakes.white_playout_advantage == 0:
        return stakes
    return Stakes(stakes.draw_equivalent_wins_for_white, stakes.no_result_utility_for_white)
