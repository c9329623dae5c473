"""Creates and looks up the nodes, edges and bias records of one game's graph."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.jit import inner
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search.records import NONE, Bias, Graph, Graphs, Node, Search, Workspace


@inner
def graph_of(graphs: Graphs, index: int, thread: int) -> Graph:
    """Return one graph's arrays, together with the policy pool of its thread."""
    nodes, edges, errors = graphs.nodes[index], graphs.edges[index], graphs.errors[index]
    policies, free_rows = graphs.policies[thread], graphs.free_rows[thread]
    return Graph(nodes, edges, graphs.node_table[index], graphs.biases[index], errors, policies, free_rows)


@inner
def free_policy_row(workspace: Workspace, graph: Graph, node_index: int) -> None:
    graph.free_rows[workspace.rows_free] = graph.nodes[node_index].policy_row
    workspace.rows_free += 1


@inner
def new_node(workspace: Workspace, search: Search, graph: Graph, key: np.uint64, white_moves: bool) -> int:
    """Append an unevaluated node with a row from the policy pool, and return its index."""
    index = search.node_count
    search.node_count += 1
    node = graph.nodes[index]
    if workspace.rows_free > 0:
        workspace.rows_free -= 1
        node.policy_row = graph.free_rows[workspace.rows_free]
    else:
        node.policy_row = workspace.rows_touched
        workspace.rows_touched += 1
    node.utility = node.utility_sq = node.weight = node.score = node.score_sq = 0.0
    node.weight_sq = node.win_loss = node.no_result = node.lead = 0.0
    node.bias_error = node.bias_weight = 0.0
    node.visits = node.first_edge = node.edge_count = 0
    node.bias = node.next_index = NONE
    node.key = key
    node.evaluated = False
    node.white_moves = white_moves
    return index


@inner
def copy_node(graph: Graph, target: int, source: int) -> None:
    graph.nodes[target] = graph.nodes[source]
    if len(graph.errors) > 0:
        graph.errors[target] = graph.errors[source]


@inner
def node_slot(nodes: RecordArray[Node], node_table: NDArray[np.int32], key: np.uint64) -> int:
    """Return the slot of `node_table` that holds the node with this key, or the free slot where it would go."""
    mask = len(node_table) - 1
    slot = int(np.int64(key & np.uint64(mask)))
    while node_table[slot] != 0 and nodes[np.int32(node_table[slot])].key != key:
        slot = (slot + 1) & mask
    return slot


@inner
def find_or_add_bias(biases: RecordArray[Bias], pattern: np.uint64) -> int:
    """Return the index of this pattern's bias record, which is created if it is missing."""
    key = pattern | np.uint64(1 << 63)
    mask = len(biases) - 1
    slot = int(np.int64(key & np.uint64(mask)))
    while biases[slot].key != key:
        if biases[slot].key == 0:
            biases[slot].key = key
            biases[slot].error = biases[slot].weight = 0.0
        else:
            slot = (slot + 1) & mask
    return slot


@inner
def clear_tables(graph: Graph) -> None:
    for slot in range(len(graph.node_table)):
        graph.node_table[slot] = 0
        graph.biases[slot].key = np.uint64(0)


@inner
def edge_block_length(edge_count: int) -> int:
    """Return the length of the block that holds this many edges: 0, or a power of two from 2 up."""
    length = 0 if edge_count == 0 else 2
    while length < edge_count:
        length *= 2
    return length


@inner
def find_next_move(node: Node, policy: NDArray[np.float32]) -> None:
    """Set the node's `next_index` and `next_prior` to the likeliest move that has no edge yet."""
    best, best_prior = NONE, np.float32(-1)
    for index in range(len(policy)):
        if policy[index] > best_prior:
            best, best_prior = index, policy[index]
    node.next_index, node.next_prior = best, float(best_prior)


@inner
def add_edge(search: Search, graph: Graph, node_index: int, move: int, child: int) -> int:
    """Add an edge for the node's next move, and return its index.

    A node's edges are kept contiguous, since every visit reads them all.
    """
    node, edges = graph.nodes[node_index], graph.edges
    if node.edge_count == edge_block_length(node.edge_count):
        for i in range(node.edge_count):
            edges[search.edges_used + i] = edges[node.first_edge + i]
        node.first_edge = search.edges_used
        search.edges_used += edge_block_length(node.edge_count + 1)
    index = node.first_edge + node.edge_count
    node.edge_count += 1
    edge = edges[index]
    edge.child, edge.visits, edge.prior, edge.move = child, 0, node.next_prior, move
    policy = graph.policies[node.policy_row]
    policy[node.next_index] = -1
    find_next_move(node, policy)
    return index


@inner
def set_priors(workspace: Workspace, graph: Graph, node_index: int) -> None:
    """Move the priors of the node's existing edges out of the full policy just written to its row of `policies`."""
    node = graph.nodes[node_index]
    policy = graph.policies[node.policy_row]
    for i in range(node.edge_count):
        edge = graph.edges[node.first_edge + i]
        index = workspace.index_of_move[edge.move]
        edge.prior = policy[index]
        policy[index] = -1
    find_next_move(node, policy)
