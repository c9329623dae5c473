"""What a game asks of the engine, and what it gets back.

A game is a generator: it yields a request and is sent the result. Moves are coded as in `worker.go`. C is the number
of moves that a search visited at its root.

Requests and results are not frozen, since that makes them several times slower to build.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go import NO_MOVE, Position

WARM_UP_VISITS = 10


@dataclass(frozen=True)
class Stakes:
    """What the results of a game are worth, and who gets more playouts. The net is told the first and the last."""

    draw_equivalent_wins_for_white: float = 0.5
    no_result_utility_for_white: float = 0.0
    white_playout_advantage: float = 0.0
    """Doublings of White's playouts over Black's. It does not scale `SearchRequest.visits`."""


@dataclass(slots=True)
class EvalRequest:
    """One evaluation by the net, through the cache. The position must not change until the result is back."""

    position: Position
    stakes: Stakes
    seed: int
    """63 bits from the game's random stream."""
    bot: int = 0
    """Whose net and settings answer it, among the forest's bots. The policy is never optimistic."""


@dataclass(slots=True)
class SearchRequest:
    """One search with a bot's settings. The position must not change until the result is back."""

    position: Position
    stakes: Stakes
    seed: int
    """63 bits from the game's random stream."""
    visits: int
    """How many visits the root has at the end, those of a kept tree included."""
    plain_root: bool = False
    """Treat the root as any other node: no noise, temperature, forced visits, extra symmetries or FPU of its own."""
    keep_tree: bool = False
    """Start from what this tree's last search found below this position: one move on, or with two trees up to two."""
    warm_up: bool = False
    """Search WARM_UP_VISITS first, to centre the dynamic score utility."""
    lcb_picks_move: bool = False
    """Let the lower confidence bound shape `SearchResult.move`, as it does the policy target."""
    view_seed: int | None = None
    """Follow the search with a plain evaluation under this seed, with no playout advantage: `SearchResult.view`."""
    bot: int = 0
    """Whose net and settings answer it, among the forest's bots."""
    tree: int = 0
    """Which of the game's trees it works in. The other is left as it is."""
    hint_move: int = NO_MOVE
    """A move that gets a little more prior at the root and, once tried, nearly as many visits as any other."""


class NetView(NamedTuple):
    """What the net alone makes of a position."""

    white_win_loss: float
    white_score: float
    policy_entropy: float


@dataclass(slots=True)
class Values:
    """What a position is worth."""

    white_win: float
    white_loss: float
    no_result: float
    white_score: float
    white_score_stdev: float
    white_lead: float


@dataclass(slots=True)
class EvalResult:
    """The answer to an `EvalRequest`."""

    values: Values
    policy: NDArray[np.float32]
    """[MOVES]. Sums to 1 over the legal moves; -1 for the others."""
    white_ownership: NDArray[np.float32] | None
    """[height, width], -1 to 1. None if the answer came from the cache, which does not keep it."""
    variance_time: float
    shortterm_winloss_error: float
    shortterm_score_error: float
    policy_entropy: float


@dataclass(slots=True)
class RootMoves:
    """The moves visited at the root, in the order of their first visits. Every array is [C]."""

    move: NDArray[np.int16]
    edge_visits: NDArray[np.int32]
    child_visits: NDArray[np.int32]
    """Above `edge_visits` where other move orders reach the same node."""
    policy_target: NDArray[np.int16]
    prior: NDArray[np.float32]
    """After root temperature and noise."""
    white_win_loss: NDArray[np.float64]
    white_score: NDArray[np.float64]
    white_utility: NDArray[np.float64]
    mover_lcb: NDArray[np.float64]


@dataclass(slots=True)
class SearchResult:
    """The answer to a `SearchRequest`."""

    move: int
    """The move to play, drawn with the bot's temperature."""
    visits: int
    values: Values
    white_utility: float
    net_values: Values
    """The net's own view of the root, averaged over the symmetries sampled."""
    net_policy: NDArray[np.float32]
    """[MOVES]. Averaged likewise, before root temperature and noise; -1 for an illegal move."""
    moves: RootMoves
    policy_surprise: float
    policy_entropy: float
    search_entropy: float
    view: NetView | None = None


Request = EvalRequest | SearchRequest
Result = EvalResult | SearchResult
