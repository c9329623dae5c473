"""Runs one playout, from the root down to a node that needs the net or whose value is already known."""

import numpy as np

from katafleet.worker.go import (
    PASS,
    WHITE,
    PositionRecord,
    Scratch,
    copy_position,
    graph_hash,
    is_legal,
    local_pattern_hash,
    play,
    white_draw_adjustment,
    white_score,
)
from katafleet.worker.jit import inner
from katafleet.worker.search.backup import add_leaf_visit, add_net_visit, back_up
from katafleet.worker.search.graph import add_edge, find_or_add_bias, new_node, node_slot
from katafleet.worker.search.gumbel import is_gumbel, select_root_edge
from katafleet.worker.search.records import (
    EXPANDING,
    MAX_DEPTH,
    NONE,
    PLAYING_OUT,
    REPAIRING,
    ROOT,
    Graph,
    Node,
    Search,
    Workspace,
)
from katafleet.worker.search.selection import NEW_EDGE, select_edge
from katafleet.worker.search.utility import outcome_utility
from katafleet.worker.search.weights import final_weight


@inner
def _add_final_visit(
    workspace: Workspace, search: Search, node: Node, position: PositionRecord, scratch: Scratch
) -> None:
    """Add a visit with the exact result to the node of a finished game."""
    win_loss = score = score_sq = 0.0
    no_result = 1.0 if position.no_result else 0.0
    if not position.no_result:
        counted = white_score(position, scratch)
        win_loss = 2.0 * search.white_draw_wins - 1.0
        if counted != 0:
            win_loss = 1.0 if counted > 0 else -1.0
        score = counted + white_draw_adjustment(position, search.white_draw_wins)
        score_sq = counted * counted
        if counted == np.floor(counted):
            # An integer score is treated as a mix of the half points on either side, weighted by a draw's value.
            score_sq = (counted - 0.5) * (counted - 0.5) + 2.0 * counted * search.white_draw_wins
    utility = outcome_utility(workspace, search, win_loss, no_result, score, score_sq)
    add_leaf_visit(node, final_weight(workspace, search), utility, win_loss, no_result, score, score_sq, score)


@inner
def _reach_child(
    workspace: Workspace,
    search: Search,
    graph: Graph,
    parent: Node,
    move: int,
    position: PositionRecord,
    scratch: Scratch,
) -> int:
    """Play a move that has no edge yet, and return the node it leads to. It is new unless this is a transposition."""
    shares_bias = workspace.subtree_value_bias_factor != 0 and position.turn >= 1 and move != PASS
    pattern = local_pattern_hash(position, move) if shares_bias else np.uint64(0)
    play(position, move)
    key = graph_hash(parent.key, position, workspace.graph_search_rep_bound, search.white_draw_wins, scratch)
    slot = node_slot(graph.nodes, graph.node_table, key)
    if graph.node_table[slot] != 0:
        return int(graph.node_table[slot])
    child = new_node(workspace, search, graph, key, position.to_move == WHITE)
    if workspace.use_graph_search:
        graph.node_table[slot] = child
    if shares_bias:
        graph.nodes[child].bias = find_or_add_bias(graph.biases, pattern)
    return child


@inner
def _is_on_path(search: Search, node_index: int) -> bool:
    found = False
    for depth in range(search.depth):
        found |= search.path[depth, 0] == node_index
    return found


@inner
def play_out(
    workspace: Workspace, search: Search, graph: Graph, root: PositionRecord, position: PositionRecord, scratch: Scratch
) -> int:
    """Run one playout, and return the search's next stage.

    That is PLAYING_OUT if the playout has been backed up. Otherwise it is EXPANDING or REPAIRING, and the node
    `search.leaf`, whose position is left in `position`, needs an evaluation.
    """
    nodes, edges = graph.nodes, graph.edges
    copy_position(position, root)
    search.depth = 0
    index = ROOT
    while True:
        node = nodes[index]
        search.leaf = index
        if position.finished and index != ROOT:
            _add_final_visit(workspace, search, node, position, scratch)
            break
        if not node.evaluated:
            return EXPANDING
        if index == ROOT and is_gumbel(workspace, search):
            edge = select_root_edge(workspace, search, graph)
        else:
            edge = select_edge(workspace, search, nodes, edges, index)
        if edge == NONE:
            add_net_visit(workspace, search, graph, index)
            break
        move = workspace.move_of_index[node.next_index] if edge == NEW_EDGE else edges[edge].move
        if not is_legal(position, move):
            return REPAIRING
        if edge == NEW_EDGE:
            edge = add_edge(
                search, graph, index, move, _reach_child(workspace, search, graph, node, move, position, scratch)
            )
        else:
            play(position, move)

        search.path[search.depth, 0], search.path[search.depth, 1] = index, edge
        search.depth += 1
        index = edges[edge].child
        # If the child has more visits than this edge, through other parents, the edge catches up without an evaluation.
        if edges[edge].visits < nodes[index].visits or _is_on_path(search, index):
            break
        if search.depth >= MAX_DEPTH and nodes[index].visits > 0:
            break
    back_up(workspace, search, graph)
    return PLAYING_OUT
