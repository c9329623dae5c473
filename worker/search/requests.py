"""The requests that a game makes of the engine, and their results.

A game is a generator: it yields a request and is sent the result. Moves are encoded as in `worker.go`. C is the number
of moves that a search visited at its root.

Requests and results are not frozen, since that makes them several times slower to build.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go import NO_MOVE, Position
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search.records import RootMove

WARM_UP_VISITS = 10
HINT_VISITS_FACTOR = 4
"""A search with a hint is this many times as long as a full search."""


@dataclass(frozen=True)
class Stakes:
    """The values of a draw and of no result, and the playout advantage. The net sees the first and the last."""

    draw_equivalent_wins_for_white: float = 0.5
    no_result_utility_for_white: float = 0.0
    white_playout_advantage: float = 0.0
    """Doublings of White's playouts over Black's. It does not scale `SearchRequest.visits`."""


@dataclass(slots=True)
class EvalRequest:
    """A request for one evaluation, through the cache. The position must not change until the result is back."""

    position: Position
    stakes: Stakes
    seed: int
    """A 63-bit seed from the game's RNG."""
    bot: int = 0
    """The index of the forest's bot whose net and settings are used. The policy is never optimistic."""


@dataclass(slots=True)
class SearchRequest:
    """A request for one search. The position must not change until the result is back."""

    position: Position
    stakes: Stakes
    seed: int
    """A 63-bit seed from the game's RNG."""
    visits: int
    """How many visits the root has at the end, including those of a kept tree."""
    plain_root: bool = False
    """Treat the root as any other node: no noise, temperature, forced visits, extra symmetries or FPU of its own."""
    keep_tree: bool = False
    """Reuse this position's subtree if it is one move below the tree's last root, or with two trees up to two."""
    warm_up: bool = False
    """Search WARM_UP_VISITS first, to centre the dynamic score utility."""
    lcb_picks_move: bool = False
    """Use the lower confidence bound to choose `SearchResult.move`, and not only for the policy target."""
    view_seed: int | None = None
    """If set, a plain evaluation with this seed and no playout advantage follows, and gives `SearchResult.view`."""
    bot: int = 0
    """The index of the forest's bot whose net and settings are used."""
    tree: int = 0
    """Which of the game's trees to search in. The other tree is left unchanged."""
    hint_move: int = NO_MOVE
    """A move that gets a little more prior at the root and, once tried, nearly as many visits as any other."""
    playouts: int | None = None
    """If set, the search ends sooner than `visits` once it has added this many to a kept tree or to the warm-up."""


class NetView(NamedTuple):
    """A summary of the net's raw evaluation of a position, without search."""

    white_win_loss: float
    white_score: float
    policy_entropy: float


@dataclass(slots=True)
class Values:
    """A position's outcome probabilities, expected score and lead."""

    white_win: float
    white_loss: float
    no_result: float
    white_score: float
    white_score_stdev: float
    white_lead: float


@dataclass(slots=True)
class EvalResult:
    """The result of an `EvalRequest`."""

    values: Values
    policy: NDArray[np.float32]
    """[MOVES]. Sums to 1 over the legal moves; -1 for the others."""
    white_ownership: NDArray[np.float32] | None
    """[height, width], from -1 to 1. None if the evaluation came from the cache, which does not store ownership."""
    variance_time: float
    shortterm_winloss_error: float
    shortterm_score_error: float
    policy_entropy: float


@dataclass(slots=True)
class SearchResult:
    """The result of a `SearchRequest`."""

    move: int
    """The move to play, drawn with the bot's temperature."""
    visits: int
    values: Values
    white_utility: float
    net_values: Values
    """The net's evaluation of the root, averaged over the sampled symmetries."""
    net_policy: NDArray[np.float32]
    """[MOVES]. The net's policy, averaged likewise, before root temperature and noise; -1 for an illegal move."""
    moves: RecordArray[RootMove]
    """[C]. The moves visited at the root, in the order of their first visits. Then come any with only a target."""
    policy_surprise: float
    policy_entropy: float
    search_entropy: float
    view: NetView | None = None


Request = EvalRequest | SearchRequest
Result = EvalResult | SearchResult
