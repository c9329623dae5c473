"""The memory that the search works in.

Each game has a `SEARCH` record, and a `Graph` for each of its trees. Each search thread has one `WORKSPACE`. Node 0 is
the root. N is the most nodes that a graph can hold, and P the length of a policy in the net's frame. All values take
White's view.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import SYMMETRIES, VALUES, Inputs, Outputs
from katafleet.worker.go import MOVES
from katafleet.worker.search.settings import SETTINGS_FIELDS

ROOT = 0
NONE = -1

MAX_DEPTH = 1024
"""A playout that gets this deep is treated as having found a cycle."""

EDGES_PER_NODE = 4
"""A node's edges move to a block twice as long when theirs is full, so n edges use up under 4n places."""

TABLE_PLACES_PER_ENTRY = 8
"""A cached evaluation is lost when a later key takes its place in the table. With 2, a tenth of the hits were."""

STRAGGLER_RATIO = 64
"""`chosenMoveSubtract` and `chosenMovePrune` take at most one part in this of the heaviest move's weight."""

# An evaluation is these values followed by a policy [P], which is -1 for an illegal move.
NET_WIN, NET_LOSS, NET_NO_RESULT, NET_SCORE, NET_SCORE_SQ, NET_LEAD = range(6)
NET_VARIANCE_TIME, NET_WINLOSS_ERROR, NET_SCORE_ERROR = range(6, VALUES)
NET_POLICY = VALUES

# What a search does next. All stages from EVALUATING on are waiting for an evaluation.
(
    DONE,
    REQUESTED,
    PLAYING_OUT,
    EVALUATING,  # for a game that wants an evaluation and no search
    CENTRING,  # the root, to centre the dynamic score utility
    SAMPLING_ROOT,
    EXPANDING,  # a new leaf
    REPAIRING,  # a node whose policy, made on another path, offered a move that is illegal on this one
) = range(8)

FIRST_VERSION_WITH_ERRORS = 9

# What a request starts from. A SUBTREE is one move below the last root, and a DEEP_SUBTREE one or two.
NO_GRAPH, NEW_GRAPH, SUBTREE, DEEP_SUBTREE, SAME_GRAPH = range(5)

# Columns of the array in which a kept graph is sorted out. It has a row for each node.
NEW_INDEX, POST_ORDER, STACK_NODE, STACK_EDGE = range(4)
SORTING_COLUMNS = 4

NODE = np.dtype(
    [
        # The first cache line has all that a parent reads of its child.
        ("utility", "f8"),
        ("utility_sq", "f8"),
        ("weight", "f8"),
        ("score", "f8"),
        ("score_sq", "f8"),
        ("weight_sq", "f4"),
        ("win_loss", "f4"),
        ("no_result", "f4"),
        ("lead", "f4"),
        ("visits", "i4"),
        ("net_utility", "f4"),
        ("key", "u8"),
        ("bias_error", "f8"),  # what this node has added to its BIAS record
        ("bias_weight", "f4"),
        ("policy_row", "i4"),
        ("net_win_loss", "f4"),
        ("net_no_result", "f4"),
        ("net_score", "f4"),
        ("net_score_sq", "f4"),
        ("net_lead", "f4"),
        ("bias", "i4"),
        ("first_edge", "i4"),
        ("next_prior", "f4"),
        ("next_index", "i2"),  # in the policy: the likeliest move without an edge
        ("edge_count", "i2"),
        ("evaluated", "?"),
        ("white_moves", "?"),
    ],
    align=True,
)

EDGE = np.dtype([("child", "i4"), ("visits", "i4"), ("prior", "f4"), ("move", "i4")], align=True)

ERRORS = np.dtype([("win_loss", "f4"), ("score", "f4")], align=True)
"""How far the net expects its values of a node to move within a few turns."""

BIAS = np.dtype([("key", "u8"), ("error", "f8"), ("weight", "f8")], align=True)
"""How wrong the net has been about the moves that share one local pattern. Key 0 marks a free place."""


class Graph(NamedTuple):
    """One tree's nodes. In `ForestMemory` each array has a leading axis: of trees, or for the last two of threads."""

    nodes: NDArray[Any]
    """[N]"""
    edges: NDArray[Any]
    """[EDGES_PER_NODE * N]"""
    node_table: NDArray[np.int32]
    """[a power of two above 1.5N]. Open addressing by key. The root is never in it, so 0 marks a free place."""
    biases: NDArray[Any]
    """[the same]. Open addressing by key."""
    errors: NDArray[Any]
    """[N], or [0] if no bot uses uncertainty. They are apart from the nodes, which fill two cache lines."""
    policies: NDArray[np.float32]
    """[R, P]. For a node, the priors of the moves that have no edge yet, and -1 for all others.

    These are most of the memory, and few graphs are large at one time. So a thread's games share one pool, and rows
    that were used before are given out first: most of the pool is never touched.
    """
    free_rows: NDArray[np.int32]
    """[R]. A stack of the rows of `policies` that were given back."""


class Cache(NamedTuple):
    """Evaluations by key, in a ring of E entries, so that memory is touched only as it fills. E may be 0."""

    table: NDArray[np.int32]
    """[TABLE_PLACES_PER_ENTRY * E]. Where in the ring a key was last put."""
    keys: NDArray[np.uint64]
    """[E]"""
    evaluations: NDArray[np.float32]
    """[E, NET_POLICY + P]"""
    in_use: NDArray[np.uint8]
    """[E]. All threads share the cache. One that finds an entry in use does without it, so none ever waits."""
    writes: NDArray[np.int64]
    """[1]"""


class Rows(NamedTuple):
    """Questions to a net and its answers: the arrays of `nn.batch`, in a form that kernels take."""

    planes: NDArray[np.int32]
    global_features: NDArray[np.float32]
    symmetry: NDArray[np.int32]
    policy: NDArray[np.float32]
    values: NDArray[np.float32]
    ownership: NDArray[np.float32]

    @staticmethod
    def of(inputs: Inputs, outputs: Outputs) -> "Rows":
        return Rows(**vars(inputs), **vars(outputs))


class ForestMemory(NamedTuple):
    """All that the searches of G games on T threads work in. Game g is always searched by thread g % T."""

    workspaces: NDArray[Any]
    """[T]"""
    workspace_words: NDArray[np.uint64]
    """[T, a WORKSPACE's words]. The same memory, through which a thread takes up another bot's settings."""
    settings: NDArray[np.uint64]
    """[bots, W], from `settings_words`."""
    scratches: NDArray[Any]
    """[T]"""
    sorting: NDArray[np.int32]
    """[T, N, SORTING_COLUMNS]"""
    positions: NDArray[Any]
    """[G + T]. Each game's root, then each thread's spare for playouts."""
    graphs: Graph
    """[T + G * trees]. Each thread's spare, then each game's trees."""
    searches: NDArray[Any]
    """[G]"""
    results: NDArray[Any]
    """[G]"""
    rows: Rows
    """[G]. Each game's question, and the answer to it."""
    cache: Cache


SCALE_NAMES = ("score_mean", "score_stdev", "lead", "variance_time", "winloss_error", "score_error")
OUTPUT_SCALES = np.dtype([("version", "i8"), *((name, "f8") for name in SCALE_NAMES)], align=True)

REQUEST_FIELDS = [
    ("stage", "i4"),
    ("start", "i4"),
    ("visits", "i4"),
    ("bot", "i4"),
    ("graph", "i4"),  # its place in `ForestMemory.graphs`
    ("hint_move", "i4"),
    ("warming_up", "?"),
    ("plain_root", "?"),
    ("lcb_picks_move", "?"),
    ("pass_alive_under_suicide_rules", "?"),  # as the net judges it
    ("exclude_territory_adjacent_to_atari", "?"),  # likewise
    ("wants_view", "?"),
    ("view_random", "u8"),
    ("random", "u8"),
    ("cache_salt", "u8"),
    ("white_draw_wins", "f8"),
    ("no_result_utility", "f8"),
    ("white_advantage", "f8"),
]
"""The part of a SEARCH that Python writes."""

SEARCH = np.dtype(
    [
        *REQUEST_FIELDS,
        ("scales", OUTPUT_SCALES),
        ("playouts_left", "i4"),
        ("node_count", "i4"),
        ("edges_used", "i4"),
        ("leaf", "i4"),
        ("depth", "i4"),
        ("samples_wanted", "i4"),
        ("samples_taken", "i4"),
        ("cache_key", "u8"),
        ("score_centre", "f8"),
        ("board_side", "f8"),  # the root of the area
        ("halflives", "f8"),  # of the early temperatures, so far in the game
        ("move_draw", "f8"),  # uniform in (0, 1)
        ("wants_ownership", "?"),  # in the answer to its question
        ("centred", "?"),
        ("leaf_is_white", "?"),
        ("leaf_may_not_end", "?"),  # the rules allow a game with no result
        ("symmetries", "i1", SYMMETRIES),
        ("leaf_legal", "u1", MOVES),
        ("path", "i4", (MAX_DEPTH + 1, 2)),  # node, edge
        ("root_evaluation", "f4", NET_POLICY + MOVES),
        ("root_ownership", "f4", MOVES),  # in the frame
        ("root_priors", "f4", MOVES),  # in the frame, after temperature and noise
        ("root_allowed", "u1", MOVES),
        ("root_pass_alive", "u1", MOVES),
        ("white_bonus", "f4", MOVES),  # points for each move at the root
    ],
    align=True,
)

SCORE_TABLE_RADIUS = 421
CDF_TABLE_LENGTH = 2000
CDF_TABLE_RADIUS = 50.0

WORKSPACE = np.dtype(
    [
        *SETTINGS_FIELDS,
        ("bot", "i8"),  # whose settings those are
        ("frame", "i8"),
        ("policy_length", "i8"),
        ("rows_touched", "i8"),
        ("rows_free", "i8"),
        ("cache_hits", "i8"),
        ("playouts", "i8"),
        ("move_of_index", "i2", MOVES),
        ("index_of_move", "i2", MOVES),
        ("evaluation", "f4", NET_POLICY + MOVES),
        ("weights", "f8", MOVES),
        ("merits", "f8", MOVES),
        ("cdf_table", "f8", CDF_TABLE_LENGTH),
        ("score_table", "f8", (2 * SCORE_TABLE_RADIUS, SCORE_TABLE_RADIUS)),
    ],
    align=True,
)

ROOT_MOVE = np.dtype(
    [
        ("move", "i2"),
        ("policy_target", "i2"),
        ("edge_visits", "i4"),
        ("child_visits", "i4"),
        ("prior", "f4"),
        ("white_win_loss", "f8"),
        ("white_score", "f8"),
        ("white_utility", "f8"),
        ("mover_lcb", "f8"),
        ("mover_utility", "f8"),  # with the ending bonus
        ("weight", "f8"),
        ("earned_weight", "f8"),  # without the visits that were forced on it
    ],
    align=True,
)

VALUE_COUNT = 6
"""Win, loss, no result, score, its standard deviation and lead."""

# The numbers of a result. Those of a search, from SEARCH_VALUES on, are not set for an evaluation.
NET_VALUES = 0
NET_ERRORS = NET_VALUES + VALUE_COUNT  # variance time, then the short-term errors of win minus loss and of the score
HAS_OWNERSHIP = NET_ERRORS + 3
POLICY_ENTROPY = HAS_OWNERSHIP + 1
SEARCH_VALUES = POLICY_ENTROPY + 1
CHOSEN_MOVE, VISITS, UTILITY, POLICY_SURPRISE, SEARCH_ENTROPY, MOVE_COUNT, VIEW = range(
    SEARCH_VALUES + VALUE_COUNT, SEARCH_VALUES + VALUE_COUNT + 7
)
NUMBERS = VIEW + 3  # the fields of a NetView

RESULT = np.dtype([("numbers", "f8", NUMBERS), ("net_policy", "f4", MOVES), ("moves", ROOT_MOVE, MOVES)], align=True)
