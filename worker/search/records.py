"""The memory that the search works in.

Each game has a `SEARCH` record and a `Graph`. Each engine thread has one `WORKBENCH`. Node 0 is the root. N is the most
nodes that a game can hold, and P the length of a policy in the net's frame. All values take White's view.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nn.batch import SYMMETRIES, VALUES
from worker.go import MOVES

ROOT = 0
NONE = -1

MAX_DEPTH = 1024
"""A playout that gets this deep is treated as having found a cycle."""

EDGES_PER_NODE = 4
"""A node's edges move to a block twice as long when theirs is full, so n edges use up under 4n places."""

# An evaluation is these values followed by a policy [P], which is -1 for an illegal move.
NET_WIN, NET_LOSS, NET_NO_RESULT, NET_SCORE, NET_SCORE_SQ, NET_LEAD = range(6)
NET_VARIANCE_TIME, NET_WINLOSS_ERROR, NET_SCORE_ERROR = range(6, VALUES)
NET_POLICY = VALUES

# What a search does next. All stages from EVALUATING on are waiting for an evaluation.
DONE = 0
PLAYING_OUT = 1
EVALUATING = 2  # for a game that wants an evaluation and no search
CENTRING = 3  # the root, to centre the dynamic score utility
SAMPLING_ROOT = 4
EXPANDING = 5  # a new leaf
REPAIRING = 6  # a node whose policy, made on another path, offered a move that is illegal on this one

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

BIAS = np.dtype([("key", "u8"), ("error", "f8"), ("weight", "f8")], align=True)
"""How wrong the net has been about the moves that share one local pattern. Key 0 marks a free place."""


class Graph(NamedTuple):
    """One game's nodes. With a leading axis on the first four arrays, those of all a thread's games."""

    nodes: NDArray[Any]
    """[N]"""
    edges: NDArray[Any]
    """[EDGES_PER_NODE * N]"""
    node_table: NDArray[np.int32]
    """[a power of two above 1.5N]. Open addressing by key. The root is never in it, so 0 marks a free place."""
    biases: NDArray[Any]
    """[the same]. Open addressing by key."""
    policies: NDArray[np.float32]
    """[R, P]. For a node, the priors of the moves that have no edge yet, and -1 for all others.

    These are most of the memory, and few graphs are large at one time. So the games share one pool, and rows that were
    used before are given out first: most of the pool is never touched.
    """
    free_rows: NDArray[np.int32]
    """[R]. A stack of the rows of `policies` that were given back."""


class Cache(NamedTuple):
    """Evaluations by key, in a ring of E entries, so that memory is touched only as it fills. E may be 0."""

    table: NDArray[np.int32]
    """[2E]. Where in the ring a key was last put."""
    keys: NDArray[np.uint64]
    """[E]"""
    evaluations: NDArray[np.float32]
    """[E, NET_POLICY + P]"""


SEARCH = np.dtype(
    [
        ("stage", "i4"),
        ("row", "i4"),  # in the batch that is with the net
        ("playouts_left", "i4"),
        ("node_count", "i4"),
        ("edges_used", "i4"),
        ("leaf", "i4"),
        ("depth", "i4"),
        ("samples_wanted", "i4"),
        ("samples_taken", "i4"),
        ("random", "u8"),
        ("cache_salt", "u8"),
        ("cache_key", "u8"),
        ("white_draw_wins", "f8"),
        ("no_result_utility", "f8"),
        ("white_advantage", "f8"),
        ("score_centre", "f8"),
        ("board_side", "f8"),  # the root of the area
        ("root_temperature", "f8"),
        ("plain_root", "?"),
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

CONFIG_NUMBERS = (
    "win_loss_utility_factor",
    "static_score_utility_factor",
    "dynamic_score_utility_factor",
    "dynamic_score_center_zero_weight",
    "dynamic_score_center_scale",
    "cpuct_exploration",
    "cpuct_exploration_log",
    "cpuct_exploration_base",
    "cpuct_utility_stdev_prior",
    "cpuct_utility_stdev_prior_weight",
    "cpuct_utility_stdev_scale",
    "fpu_reduction_max",
    "fpu_loss_prop",
    "fpu_parent_weight",
    "fpu_parent_weight_by_visited_policy_pow",
    "root_fpu_reduction_max",
    "root_fpu_loss_prop",
    "root_desired_per_child_visits_coeff",
    "root_dirichlet_noise_total_concentration",
    "root_dirichlet_noise_weight",
    "root_ending_bonus_points",
    "chosen_move_subtract",
    "chosen_move_prune",
    "value_weight_exponent",
    "subtree_value_bias_factor",
    "subtree_value_bias_weight_exponent",
    "subtree_value_bias_free_prop",
    "nn_policy_temperature",
)
CONFIG_INTEGERS = (
    "fpu_parent_weight_by_visited_policy",
    "root_noise_enabled",
    "root_prune_useless_moves",
    "use_graph_search",
    "graph_search_rep_bound",
)

WORKBENCH = np.dtype(
    [
        *((name, "f8") for name in CONFIG_NUMBERS),
        *((name, "i8") for name in CONFIG_INTEGERS),
        ("frame", "i8"),
        ("policy_length", "i8"),
        ("randomize_symmetry", "?"),
        ("rows_touched", "i8"),
        ("rows_free", "i8"),
        ("cache_writes", "i8"),
        ("cache_hits", "i8"),
        ("playouts", "i8"),
        ("move_of_index", "i2", MOVES),
        ("index_of_move", "i2", MOVES),
        ("evaluation", "f4", NET_POLICY + MOVES),
        ("weights", "f8", MOVES),
        ("cdf_table", "f8", CDF_TABLE_LENGTH),
        ("score_table", "f8", (2 * SCORE_TABLE_RADIUS, SCORE_TABLE_RADIUS)),
    ],
    align=True,
)

SCALE_NAMES = ("score_mean", "score_stdev", "lead", "variance_time", "winloss_error", "score_error")
OUTPUT_SCALES = np.dtype([("version", "i8"), *((name, "f8") for name in SCALE_NAMES)], align=True)

ROOT_MOVE = np.dtype(
    [
        ("move", "i2"),
        ("edge_visits", "i4"),
        ("child_visits", "i4"),
        ("prior", "f4"),
        *((name, "f8") for name in ("weight", "weight_sq", "win_loss", "score", "utility", "utility_sq")),
        ("mover_utility", "f8"),  # with the ending bonus
    ],
    align=True,
)
