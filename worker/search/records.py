"""The records and arrays that the search works in.

Each game has a `Search` record, and a `Graph` for each of its trees. Each search thread has one `Workspace`. Node 0 is
the root. N is the maximum number of nodes in a graph, and P the length of a policy in the net's frame. Values are from
White's point of view, unless their names say otherwise.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import SYMMETRIES, VALUES, Inputs, Outputs
from katafleet.worker.go import MOVES, PositionRecord, Scratch
from katafleet.worker.kernel_records import Float32, Float64, Int16, Int32, Int64, KernelRecord, RecordArray
from katafleet.worker.search.settings import Settings

ROOT = 0
NONE = -1

MAX_DEPTH = 1024
"""A playout that gets this deep is treated as having found a cycle."""

EDGES_PER_NODE = 4
"""A node's edges move to a block twice as long when their block is full, so n edges use fewer than 4n entries."""

TABLE_SLOTS_PER_ENTRY = 8
"""A cached evaluation is lost when a later key takes its slot in the table. With 2, a tenth of the hits were lost."""

PRUNE_CAP_DIVISOR = 64
"""`chosenMoveSubtract` and `chosenMovePrune` are capped at the largest weight of any move, divided by this."""

# An evaluation is an array of these values followed by a policy [P], which is -1 for an illegal move.
NET_WIN, NET_LOSS, NET_NO_RESULT, NET_SCORE, NET_SCORE_SQ, NET_LEAD = range(6)
NET_VARIANCE_TIME, NET_WINLOSS_ERROR, NET_SCORE_ERROR = range(6, VALUES)
NET_POLICY = VALUES

# The values of `Search.stage`. In EVALUATING and all later stages, the search is waiting for an evaluation.
(
    DONE,
    REQUESTED,
    PLAYING_OUT,
    EVALUATING,  # the root, for a request that wants an evaluation and no search
    CENTRING,  # the root, to centre the dynamic score utility
    SAMPLING_ROOT,  # the root, in one of the symmetries that are averaged
    EXPANDING,  # a new leaf
    REPAIRING,  # a node whose policy was computed on another path, and offered a move that is illegal on this one
) = range(8)

FIRST_VERSION_WITH_ERRORS = 9
"""The first version of KataGo's nets that predicts its own short-term errors."""

# The values of `Search.start`. A SUBTREE is one move below the previous root, and a DEEP_SUBTREE one or two.
NO_GRAPH, NEW_GRAPH, SUBTREE, DEEP_SUBTREE, SAME_GRAPH = range(5)

# The columns of the work array that is used to compact a kept graph. It has a row for each node.
NEW_INDEX, POST_ORDER, STACK_NODE, STACK_EDGE = range(4)
SORTING_COLUMNS = 4


class Node(KernelRecord):
    """A position in the search graph. Its values are weighted means over its own evaluation and its children."""

    # The first cache line holds everything that a parent reads from its child.
    utility: Float64
    """The mean utility."""
    utility_sq: Float64
    """The mean of the squared utility."""
    weight: Float64
    """The total weight of the visits."""
    score: Float64
    """The mean score."""
    score_sq: Float64
    """The mean of the squared score."""
    weight_sq: Float32
    """The sum of the visits' squared weights."""
    win_loss: Float32
    """The mean probability of a win minus that of a loss."""
    no_result: Float32
    """The mean probability of no result."""
    lead: Float32
    """The mean lead in points."""
    visits: Int32
    net_utility: Float32
    """The utility of the node's own evaluation, before the subtree value bias."""

    key: np.uint64
    """The position's `graph_hash`."""
    bias_error: Float64
    """This node's current contribution to its `Bias.error`."""
    bias_weight: Float32
    """This node's current contribution to its `Bias.weight`."""
    policy_row: Int32
    """The node's row in `Graph.policies`."""
    # The node's own evaluation by the net.
    net_win_loss: Float32
    net_no_result: Float32
    net_score: Float32
    net_score_sq: Float32
    net_lead: Float32
    bias: Int32
    """The node's index in `Graph.biases`, or NONE."""
    first_edge: Int32
    """The index in `Graph.edges` where the node's block of edges starts."""
    next_prior: Float32
    """The prior of the move at `next_index`."""
    next_index: Int16
    """The policy index of the likeliest move that has no edge yet, or NONE."""
    edge_count: Int16
    evaluated: bool
    """Whether the net has evaluated the node."""
    white_moves: bool
    """Whether White is to move."""


class Edge(KernelRecord):
    """A move from a node to one of its children."""

    child: Int32
    """The child's index in `Graph.nodes`."""
    visits: Int32
    """The visits through this edge. The child has more if it also has other parents."""
    prior: Float32
    """The move's prior, or -1 if a later evaluation found the move illegal."""
    move: Int32


class ExpectedErrors(KernelRecord):
    """The net's short-term errors for a node: how far it expects its values to move within a few turns."""

    win_loss: Float32
    score: Float32


class Bias(KernelRecord):
    """The subtree value bias: the net's observed error in the nodes whose moves share one local pattern."""

    key: np.uint64
    """The pattern's hash, or 0 in a free slot."""
    error: Float64
    """The weighted sum over those nodes of the children's mean utility minus the net's utility."""
    weight: Float64
    """The sum of the weights in `error`."""


class Graph(NamedTuple):
    """The arrays of one search graph, and its thread's pool of policies."""

    nodes: RecordArray[Node]
    """[N]"""
    edges: RecordArray[Edge]
    """[EDGES_PER_NODE * N]"""
    node_table: NDArray[np.int32]
    """[a power of two above 1.5N]. An open-addressing table of node indices. It omits the root, so 0 means free."""
    biases: RecordArray[Bias]
    """[the same]. An open-addressing table."""
    errors: RecordArray[ExpectedErrors]
    """[N], or [0] if no bot uses uncertainty. They are kept apart because a node already fills two cache lines."""
    policies: NDArray[np.float32]
    """[R, P]. A node's row has the priors of the moves that have no edge yet, and -1 for all others.

    These rows are most of the memory, and few graphs are large at one time. So a thread's games share one pool of R
    rows, and freed rows are reused first: most of the pool is never touched.
    """
    free_rows: NDArray[np.int32]
    """[R]. A stack of the rows of `policies` that have been freed."""


class Graphs(NamedTuple):
    """The arrays of every `Graph`, stacked on a leading axis. `graph_of` selects one graph."""

    # By graph.
    nodes: RecordArray[RecordArray[Node]]
    edges: RecordArray[RecordArray[Edge]]
    node_table: NDArray[np.int32]
    biases: RecordArray[RecordArray[Bias]]
    errors: RecordArray[RecordArray[ExpectedErrors]]
    # By thread.
    policies: NDArray[np.float32]
    free_rows: NDArray[np.int32]


class Cache(NamedTuple):
    """The evaluation cache. It is a ring buffer of E entries, so memory is touched only as it fills. E may be 0."""

    table: NDArray[np.int32]
    """[TABLE_SLOTS_PER_ENTRY * E]. A hash table from a key to the entry in which it was last stored."""
    keys: NDArray[np.uint64]
    """[E]"""
    evaluations: NDArray[np.float32]
    """[E, NET_POLICY + P]"""
    in_use: NDArray[np.uint8]
    """[E]. A lock for each entry. All threads share the cache, and a thread skips a locked entry instead of waiting."""
    writes: NDArray[np.int64]
    """[1]. The number of writes so far, which selects the next entry to overwrite."""


class NetBuffers(NamedTuple):
    """A net's inputs and outputs: the arrays of `nn.batch`, as a tuple that kernels accept."""

    planes: NDArray[np.int32]
    global_features: NDArray[np.float32]
    symmetry: NDArray[np.int32]
    policy: NDArray[np.float32]
    values: NDArray[np.float32]
    ownership: NDArray[np.float32]

    @staticmethod
    def of(inputs: Inputs, outputs: Outputs) -> "NetBuffers":
        return NetBuffers(**vars(inputs), **vars(outputs))


class OutputScales(KernelRecord):
    """What is needed to decode a net's raw outputs."""

    version: Int64
    """The net's format version."""
    # The multipliers of the same names in the net's `Scales`.
    score_mean: Float64
    score_stdev: Float64
    lead: Float64
    variance_time: Float64
    winloss_error: Float64
    score_error: Float64


class RequestFields(KernelRecord):
    """The first fields of a `Search`, which `Forest.start` writes for every request."""

    stage: Int32
    """What the search does next, from DONE to REPAIRING."""
    start: Int32
    """What the search starts from, from NO_GRAPH to SAME_GRAPH."""
    visits: Int32
    """The number of visits that the root must reach."""
    playouts: Int32
    """The most new visits to make on the way there."""
    bot: Int32
    """The row of `ForestMemory.settings` to search with."""
    graph: Int32
    """The index in `ForestMemory.graphs` of the graph to search in."""
    hint_move: Int32
    """See `SearchRequest`."""
    warming_up: bool
    """True until the warm-up search is over."""
    plain_root: bool
    """See `SearchRequest`."""
    lcb_picks_move: bool
    """See `SearchRequest`."""
    # The net's `AreaModes`, which replace those of the position.
    pass_alive_under_suicide_rules: bool
    exclude_territory_adjacent_to_atari: bool
    wants_view: bool
    """Whether a plain evaluation follows the search, to give its `NetView`."""
    view_random: np.uint64
    """The RNG seed of that evaluation."""
    random: np.uint64
    """The RNG state."""
    cache_salt: np.uint64
    """A value that is mixed into cache keys, so that different nets do not share entries."""
    # The three fields of the request's `Stakes`.
    white_draw_wins: Float64
    no_result_utility: Float64
    white_advantage: Float64


class Search(RequestFields):
    """The state of one game's current request."""

    scales: OutputScales
    playouts_left: Int32
    node_count: Int32
    """The number of nodes in the graph."""
    edges_used: Int32
    """The number of entries of `Graph.edges` that have been allocated."""
    leaf: Int32
    """The node that the current playout has reached."""
    depth: Int32
    """The number of entries in `path`."""
    samples_wanted: Int32
    """The number of symmetries in which the root is to be evaluated."""
    samples_taken: Int32
    """The number of those evaluations so far."""
    gumbel_moves: Int32
    """The number of moves that a Gumbel search starts with."""
    cache_key: np.uint64
    """The cache key of the pending evaluation."""
    score_centre: Float64
    """The score at which the dynamic score utility is zero."""
    board_side: Float64
    """The square root of the board's area."""
    halflives: Float64
    """How many half-lives of the early temperatures have passed in the game."""
    move_draw: Float64
    """A uniform random number in (0, 1), which picks the move to play."""
    wants_ownership: bool
    """Whether the pending evaluation must include the ownership map."""
    centred: bool
    """Whether `score_centre` has been set."""
    leaf_is_white: bool
    """Whether White is to move in the position being evaluated."""
    leaf_may_not_end: bool
    """Whether that position's rules allow a game with no result."""
    symmetries: Annotated[NDArray[np.int8], SYMMETRIES]
    """A permutation of the symmetries, which starts with those that the root has been evaluated in."""
    leaf_legal: Annotated[NDArray[np.uint8], MOVES]
    """1 for each legal move in the position being evaluated, by policy index."""
    path: Annotated[NDArray[np.int32], MAX_DEPTH + 1, 2]
    """The node and the edge at each depth of the current playout."""
    root_evaluation: Annotated[NDArray[np.float32], NET_POLICY + MOVES]
    """The mean of the root's evaluations."""
    root_ownership: Annotated[NDArray[np.float32], MOVES]
    """The mean of the root's ownership maps, by policy index."""
    root_priors: Annotated[NDArray[np.float32], MOVES]
    """The root's priors after temperature and noise, by policy index."""
    noisy_logits: Annotated[NDArray[np.float32], MOVES]
    """In a Gumbel search, the logits of those priors plus their noise, or minus infinity if not allowed."""
    root_allowed: Annotated[NDArray[np.uint8], MOVES]
    """1 for each move that may be searched at the root."""
    root_pass_alive: Annotated[NDArray[np.uint8], MOVES]
    """The root's pass-alive area, as a colour for each move."""
    white_bonus: Annotated[NDArray[np.float32], MOVES]
    """The ending bonus of each move at the root, in points."""


SCORE_TABLE_RADIUS = 421
CDF_TABLE_LENGTH = 2000
CDF_TABLE_RADIUS = 50.0


class Workspace(Settings):
    """One search thread's settings, counters, lookup tables and temporary arrays."""

    bot: Int64
    """The bot whose settings are loaded, or NONE."""
    frame: Int64
    """The side of the net's frame."""
    policy_length: Int64
    """P, which is frame * frame + 1."""
    rows_touched: Int64
    """How many rows of `Graph.policies` have ever been used."""
    rows_free: Int64
    """The number of entries in `Graph.free_rows`."""
    cache_hits: Int64
    """The total so far."""
    playouts: Int64
    """The total so far."""
    move_of_index: Annotated[NDArray[np.int16], MOVES]
    """The move at each policy index."""
    index_of_move: Annotated[NDArray[np.int16], MOVES]
    """The policy index of each move."""
    evaluation: Annotated[NDArray[np.float32], NET_POLICY + MOVES]
    """The evaluation that has just come from the net or the cache."""
    weights: Annotated[NDArray[np.float64], MOVES]
    """The weights of one node's edges. It also serves as a general temporary array."""
    merits: Annotated[NDArray[np.float64], MOVES]
    """The root moves' merits, which `readout.py` defines."""
    cdf_table: Annotated[NDArray[np.float64], CDF_TABLE_LENGTH]
    """A copy of `tables.cdf_table()`."""
    score_table: Annotated[NDArray[np.float64], 2 * SCORE_TABLE_RADIUS, SCORE_TABLE_RADIUS]
    """A copy of `tables.score_table()`."""


class RootMove(KernelRecord):
    """One root move's statistics after a search. A Gumbel search also lists unvisited moves that have a target."""

    move: Int16
    policy_target: Int16
    """The move's merit, scaled and rounded for a training row."""
    edge_visits: Int32
    child_visits: Int32
    """More than `edge_visits` if other move orders reach the same node."""
    prior: Float32
    """The prior after root temperature and noise."""
    white_win_loss: Float64
    white_score: Float64
    white_utility: Float64
    mover_lcb: Float64
    """The lower confidence bound of `mover_utility`."""
    mover_utility: Float64
    """The utility for the player to move, with the ending bonus."""
    weight: Float64
    """The weight of the edge's visits."""
    earned_weight: Float64
    """The weight without the visits that were forced on the move."""


VALUE_COUNT = 6
"""The number of fields in `Values`: win, loss, no result, score, the score's standard deviation, and lead."""

# Indices into `ResultRecord.numbers`. Those from SEARCH_VALUES on are set only by a search.
NET_VALUES = 0
NET_ERRORS = NET_VALUES + VALUE_COUNT  # variance time, then the short-term errors of win minus loss and of the score
HAS_OWNERSHIP = NET_ERRORS + 3
POLICY_ENTROPY = HAS_OWNERSHIP + 1
SEARCH_VALUES = POLICY_ENTROPY + 1
CHOSEN_MOVE, VISITS, UTILITY, POLICY_SURPRISE, SEARCH_ENTROPY, MOVE_COUNT, VIEW = range(
    SEARCH_VALUES + VALUE_COUNT, SEARCH_VALUES + VALUE_COUNT + 7
)
NUMBERS = VIEW + 3  # the fields of a NetView


class ResultRecord(KernelRecord):
    """The outcome of one request, from which `Forest.result` builds an `EvalResult` or a `SearchResult`."""

    numbers: Annotated[NDArray[np.float64], NUMBERS]
    """All scalar results. They are one array so that Python can read them in one call."""
    net_policy: Annotated[NDArray[np.float32], MOVES]
    """The net's policy at the root, by move. It is -1 for an illegal move."""
    moves: Annotated[RecordArray[RootMove], MOVES]
    """The root's visited moves. The first `numbers[MOVE_COUNT]` are valid."""


class ForestMemory(NamedTuple):
    """All the memory for the searches of G games on T threads. Game g is always searched by thread g % T."""

    workspaces: RecordArray[Workspace]
    """[T]"""
    workspace_words: NDArray[np.uint64]
    """[T, words in a Workspace]. A view of `workspaces`, through which a thread loads another bot's settings."""
    settings: NDArray[np.uint64]
    """[bots, words in a Settings], from `settings_words`."""
    scratches: RecordArray[Scratch]
    """[T]"""
    sorting: NDArray[np.int32]
    """[T, N, SORTING_COLUMNS]. Each thread's work array for compacting a kept graph."""
    positions: RecordArray[PositionRecord]
    """[G + T]. Each game's root position, then each thread's position for playouts."""
    graphs: Graphs
    """[T + G * trees]. A spare graph for each thread, then each game's trees."""
    searches: RecordArray[Search]
    """[G]"""
    results: RecordArray[ResultRecord]
    """[G]"""
    rows: NetBuffers
    """[G]. The net's inputs and outputs for each game's pending evaluation."""
    cache: Cache
