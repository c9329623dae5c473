"""Starts a search: on an empty graph, on the subtree of the moves just played, or again on the same root."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import SYMMETRIES
from katafleet.worker.go import WHITE, PositionRecord, Scratch, graph_hash
from katafleet.worker.jit import double, inner
from katafleet.worker.search.backup import recompute_node, update_net_utility
from katafleet.worker.search.graph import (
    clear_tables,
    copy_node,
    edge_block_length,
    find_or_add_bias,
    free_policy_row,
    new_node,
    node_slot,
)
from katafleet.worker.search.gumbel import is_gumbel
from katafleet.worker.search.records import (
    CENTRING,
    DEEP_SUBTREE,
    EVALUATING,
    NEW_GRAPH,
    NEW_INDEX,
    NO_GRAPH,
    NONE,
    PLAYING_OUT,
    POST_ORDER,
    ROOT,
    SAME_GRAPH,
    SAMPLING_ROOT,
    STACK_EDGE,
    STACK_NODE,
    Graph,
    Node,
    Search,
    Workspace,
)
from katafleet.worker.search.requests import WARM_UP_VISITS
from katafleet.worker.search.rng import uniform
from katafleet.worker.search.root import find_allowed_moves
from katafleet.worker.search.utility import centre_score, outcome_utility

_HALFLIFE_SIDE = 19
"""The temperatures' half-life is given in turns on a board of this side. They decay faster on a smaller board."""


@inner
def _promote_child(
    workspace: Workspace, search: Search, graph: Graph, parent: Node, position: PositionRecord, scratch: Scratch
) -> bool:
    """Copy the parent's evaluated child at `position` to the root, and return whether there was one."""
    nodes, edges = graph.nodes, graph.edges
    key = graph_hash(parent.key, position, workspace.graph_search_rep_bound, search.white_draw_wins, scratch)
    for i in range(parent.edge_count):
        edge = edges[parent.first_edge + i]
        if nodes[edge.child].key == key and nodes[edge.child].evaluated:
            # The child is copied, since a cycle may still lead to it, and no edge may lead to the root.
            own_row = nodes[ROOT].policy_row
            copy_node(graph, ROOT, edge.child)
            nodes[ROOT].bias, nodes[ROOT].policy_row = NONE, own_row  # its policy is about to be recomputed
            return True
    return False


@inner
def _promote(workspace: Workspace, search: Search, graph: Graph, position: PositionRecord, scratch: Scratch) -> bool:
    """Copy to the root the node at `position`, one move down or for a DEEP_SUBTREE two. Returns whether it exists."""
    root = graph.nodes[ROOT]
    if _promote_child(workspace, search, graph, root, position, scratch):
        return True
    if search.start == DEEP_SUBTREE and position.turn >= 2:
        for i in range(root.edge_count):
            edge = graph.edges[root.first_edge + i]
            if edge.move == position.moves[position.turn - 2]:
                return _promote_child(workspace, search, graph, graph.nodes[edge.child], position, scratch)
    return False


@inner
def _playouts_after(search: Search, kept_visits: int) -> int:
    """Return the number of playouts to run on a root that already has this many visits."""
    if search.warming_up:
        return WARM_UP_VISITS - kept_visits
    return min(search.visits - kept_visits, search.playouts)


@inner
def _list_reachable(search: Search, graph: Graph, work: NDArray[np.int32]) -> int:
    """List in `work` the nodes that are reachable through the root's allowed moves, children first.

    Returns their number, or NONE if keeping them would leave too little room for the remaining playouts.
    """
    for index in range(search.node_count):
        work[index, NEW_INDEX] = NONE
    work[ROOT, NEW_INDEX] = work[0, STACK_NODE] = ROOT
    work[0, STACK_EDGE] = 0
    height, listed, edges_seen = 1, 0, 0
    while height > 0:
        node_index: int = work[height - 1, STACK_NODE]
        next_edge: int = work[height - 1, STACK_EDGE]
        if next_edge == graph.nodes[node_index].edge_count:
            work[listed, POST_ORDER] = node_index
            listed += 1
            height -= 1
            continue
        work[height - 1, STACK_EDGE] += 1
        edges_seen += 1
        edge = graph.edges[graph.nodes[node_index].first_edge + next_edge]
        if work[edge.child, NEW_INDEX] == NONE and (node_index != ROOT or search.root_allowed[edge.move]):
            work[edge.child, NEW_INDEX] = 0
            work[height, STACK_NODE], work[height, STACK_EDGE] = edge.child, 0
            height += 1
    # Each playout adds at most one edge and one node.
    playouts = max(0, _playouts_after(search, _allowed_visits(search, graph)))
    return listed if edges_seen + playouts < len(graph.nodes) else NONE


@inner
def _allowed_visits(search: Search, graph: Graph) -> int:
    """Return the root's visits, minus those of moves that were allowed lower in the tree but not at the root."""
    root = graph.nodes[ROOT]
    visits = root.visits
    for i in range(root.edge_count):
        edge = graph.edges[root.first_edge + i]
        if not search.root_allowed[edge.move]:
            visits -= edge.visits
    return visits


@inner
def _compact(workspace: Workspace, search: Search, graph: Graph, old: Graph, work: NDArray[np.int32]) -> None:
    """Move the listed nodes to the front and free the rest. `old` is a spare graph for copying the edges and biases."""
    nodes = graph.nodes
    for i in range(search.edges_used):
        old.edges[i] = graph.edges[i]
    for i in range(len(graph.biases)):
        old.biases[i] = graph.biases[i]
    clear_tables(graph)

    kept = 0
    for index in range(search.node_count):
        if work[index, NEW_INDEX] != NONE:
            work[index, NEW_INDEX] = kept
            kept += 1
            continue
        free_policy_row(workspace, graph, index)
        if nodes[index].bias != NONE:
            old.biases[nodes[index].bias].error -= nodes[index].bias_error * workspace.subtree_value_bias_free_prop
            old.biases[nodes[index].bias].weight -= nodes[index].bias_weight * workspace.subtree_value_bias_free_prop

    search.edges_used = 0
    for index in range(search.node_count):
        new_index: int = work[index, NEW_INDEX]
        if new_index == NONE:
            continue
        if new_index != index:
            copy_node(graph, new_index, index)
        node = nodes[new_index]
        count = 0
        for i in range(node.edge_count):
            edge = old.edges[node.first_edge + i]
            if index != ROOT or search.root_allowed[edge.move]:
                graph.edges[search.edges_used + count] = edge
                graph.edges[search.edges_used + count].child = work[edge.child, NEW_INDEX]
                count += 1
        node.first_edge, node.edge_count = search.edges_used, count
        search.edges_used += edge_block_length(count)
        if node.bias != NONE:
            bias = old.biases[node.bias]
            node.bias = find_or_add_bias(graph.biases, bias.key)
            graph.biases[node.bias] = bias
        if index != ROOT and workspace.use_graph_search:
            graph.node_table[node_slot(nodes, graph.node_table, node.key)] = new_index
    search.node_count = kept


@inner
def _keep_graph(workspace: Workspace, search: Search, graph: Graph, spare: Graph, work: NDArray[np.int32]) -> bool:
    """Reduce the graph to the new root's subtree and recompute its values. Returns False if it is too large to keep."""
    listed = _list_reachable(search, graph, work)
    if listed == NONE:
        return False
    centre_score(workspace, search, graph.nodes[ROOT].score)
    graph.nodes[ROOT].visits = _allowed_visits(search, graph)
    search.playouts_left = _playouts_after(search, graph.nodes[ROOT].visits)
    _compact(workspace, search, graph, spare, work)

    # The new centre changes every utility.
    for i in range(listed):
        index: int = work[work[i, POST_ORDER], NEW_INDEX]
        node = graph.nodes[index]
        if node.evaluated:
            update_net_utility(workspace, search, node)
        if node.edge_count > 0:
            recompute_node(workspace, search, graph, index)
        else:
            node.utility = outcome_utility(
                workspace, search, double(node.win_loss), double(node.no_result), node.score, node.score_sq
            )
            node.utility_sq = node.utility * node.utility
    return True


@inner
def take_request(workspace: Workspace, search: Search, root: PositionRecord) -> None:
    """Initialise the fields that are derived from a new request."""
    root.pass_alive_under_suicide_rules = search.pass_alive_under_suicide_rules
    root.exclude_territory_adjacent_to_atari = search.exclude_territory_adjacent_to_atari
    search.move_draw = uniform(search)
    if search.start != NO_GRAPH and is_gumbel(workspace, search):  # its rounds need moves that have no visits yet
        search.start, search.warming_up = NEW_GRAPH, False
    for symmetry in range(SYMMETRIES):
        search.symmetries[symmetry] = symmetry
    search.samples_wanted = 1 if search.plain_root else workspace.root_num_symmetries_to_sample
    search.board_side = math.sqrt(root.width * root.height)
    turn = max(0, root.initial_turn_number + root.turn)
    search.halflives = turn / workspace.chosen_move_temperature_halflife * _HALFLIFE_SIDE / search.board_side


@inner
def start_search(
    workspace: Workspace,
    search: Search,
    graph: Graph,
    root: PositionRecord,
    scratch: Scratch,
    spare: Graph,
    work: NDArray[np.int32],
) -> None:
    """Prepare the graph for a search of the position `root`, as `search.start` specifies, and set the first stage."""
    start = search.start
    search.samples_taken = 0
    if start == NO_GRAPH:
        search.stage = EVALUATING
        return

    search.playouts_left = _playouts_after(search, 0)
    find_allowed_moves(workspace, search, root, scratch)
    search.stage = SAMPLING_ROOT
    may_keep = start == SAME_GRAPH or (start != NEW_GRAPH and _promote(workspace, search, graph, root, scratch))
    if may_keep and _keep_graph(workspace, search, graph, spare, work):
        # As in KataGo, a root with an optimism of its own is evaluated again, and so gets new noise.
        alike = workspace.root_policy_optimism == workspace.policy_optimism
        if start == SAME_GRAPH and search.samples_wanted == 1 and alike:
            search.stage = PLAYING_OUT
        return

    clear_tables(graph)
    for index in range(search.node_count):
        free_policy_row(workspace, graph, index)
    search.node_count = search.edges_used = 0
    key = graph_hash(np.uint64(0), root, workspace.graph_search_rep_bound, search.white_draw_wins, scratch)
    new_node(workspace, search, graph, key, root.to_move == WHITE)
    search.centred = False
    if search.samples_wanted > 1:
        search.stage = CENTRING
