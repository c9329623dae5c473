"""Making and finding the nodes, edges and bias records of one game's graph."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.jit import inner
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search.records import NONE, Bias, Graph, Graphs, Node, Search, Workspace


@inner
def graph_of(graphs: Graphs, place: int, thread: int) -> Graph:
    nodes, edges, errors = graphs.nodes[place], graphs.edges[place], graphs.errors[place]
    policies, free_rows = graphs.policies[thread], graphs.free_rows[thread]
    return Graph(nodes, edges, graphs.node_table[place], graphs.biases[place], errors, policies, free_rows)


@inner
def free_policy_row(workspace: Workspace, graph: Graph, node_index: int) -> None:
    graph.free_rows[workspace.rows_free] = graph.nodes[node_index].policy_row
    workspace.rows_free += 1


@inner
def new_node(workspace: Workspace, search: Search, graph: Graph, key: np.uint64, white_moves: bool) -> int:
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
def node_place(nodes: RecordArray[Node], node_table: NDArray[np.int32], key: np.uint64) -> int:
    """Where in the table the node with this key is, or else would go."""
    mask = len(node_table) - 1
    place = int(np.int64(key & np.uint64(mask)))
    while node_table[place] != 0 and nodes[node_table[place]].key != key:
        place = (place + 1) & mask
    return place


@inner
def find_or_add_bias(biases: RecordArray[Bias], pattern: np.uint64) -> int:
    key = pattern | np.uint64(1 << 63)
    mask = len(biases) - 1
    place = int(np.int64(key & np.uint64(mask)))
    while biases[place].key != key:
        if biases[place].key == 0:
            biases[place].key = key
            biases[place].error = biases[place].weight = 0.0
        else:
            place = (place + 1) & mask
    return place


@inner
def clear_tables(graph: Graph) -> None:
    for place in range(len(graph.node_table)):
        graph.node_table[place] = 0
        graph.biases[place].key = np.uint64(0)


@inner
def edge_block_length(edge_count: int) -> int:
    length = 0 if edge_count == 0 else 2
    while length < edge_count:
        length *= 2
    return length


@inner
def find_next_move(node: Node, policy: NDArray[np.float32]) -> None:
    best, best_prior = NONE, np.float32(-1)
    for index in range(len(policy)):
        if policy[index] > best_prior:
            best, best_prior = index, policy[index]
    node.next_index, node.next_prior = best, float(best_prior)


@inner
def add_edge(search: Search, graph: Graph, node_index: int, move: int, child: int) -> int:
    """Give the node's next move an edge. A node's edges stay side by side, since every visit reads them all."""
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
    """Take up the full policy that has just been written to the node's row of `policies`."""
    node = graph.nodes[node_index]
    policy = graph.policies[node.policy_row]
    for i in range(node.edge_count):
        edge = graph.edges[node.first_edge + i]
        index = workspace.index_of_move[edge.move]
        edge.prior = policy[index]
        policy[index] = -1
    find_next_move(node, policy)
