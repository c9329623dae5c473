"""Computes a node's values from its own evaluation and from its children.

In a graph, a child's values also change through its other parents. So a parent is recomputed from its children instead
of being updated incrementally. KataGo's docs/GraphSearch.md explains why.
"""

import math

import numpy as np

from katafleet.worker.jit import double, inner
from katafleet.worker.kernel_records import CACHE_LINE, RecordArray
from katafleet.worker.native import prefetch
from katafleet.worker.search.records import (
    CDF_TABLE_LENGTH,
    CDF_TABLE_RADIUS,
    NONE,
    PRUNE_CAP_DIVISOR,
    ROOT,
    Bias,
    Edge,
    Graph,
    Node,
    Search,
    Workspace,
)
from katafleet.worker.search.selection import edge_weight
from katafleet.worker.search.utility import clamp_to_table, outcome_utility
from katafleet.worker.search.weights import net_weight, prune_noise

_NODE_BYTES, _EDGE_BYTES = Node.dtype.itemsize, Edge.dtype.itemsize


@inner
def add_leaf_visit(
    node: Node,
    weight: float,
    utility: float,
    win_loss: float,
    no_result: float,
    score: float,
    score_sq: float,
    lead: float,
) -> None:
    """Add one weighted visit with these values to the node's running means."""
    node.weight += weight
    node.weight_sq += weight * weight
    node.visits += 1
    share = weight / node.weight
    node.utility += share * (utility - node.utility)
    node.utility_sq += share * (utility * utility - node.utility_sq)
    node.win_loss += share * (win_loss - node.win_loss)
    node.no_result += share * (no_result - node.no_result)
    node.score += share * (score - node.score)
    node.score_sq += share * (score_sq - node.score_sq)
    node.lead += share * (lead - node.lead)


@inner
def update_net_utility(workspace: Workspace, search: Search, node: Node) -> None:
    """Set `node.net_utility` from the node's net values and the current score centre."""
    node.net_utility = outcome_utility(
        workspace,
        search,
        double(node.net_win_loss),
        double(node.net_no_result),
        double(node.net_score),
        double(node.net_score_sq),
    )


@inner
def _corrected_net_utility(workspace: Workspace, node: Node, biases: RecordArray[Bias]) -> float:
    """Return the net's utility plus the subtree value bias: a share of its mean error in this node's local pattern."""
    utility = double(node.net_utility)
    if node.bias != NONE and biases[node.bias].weight > 0.001:
        utility += workspace.subtree_value_bias_factor * biases[node.bias].error / biases[node.bias].weight
    return utility


@inner
def add_net_visit(workspace: Workspace, search: Search, graph: Graph, node_index: int) -> None:
    """Add a visit to the node with the values of its own evaluation."""
    node = graph.nodes[node_index]
    add_leaf_visit(
        node,
        net_weight(workspace, search, graph, node_index),
        _corrected_net_utility(workspace, node, graph.biases),
        double(node.net_win_loss),
        double(node.net_no_result),
        double(node.net_score),
        double(node.net_score_sq),
        double(node.net_lead),
    )


@inner
def _value_weight(workspace: Workspace, advantage: float, weight: float) -> float:
    """Return the factor for a child's weight, given its utility above the children's mean. A bad move counts little."""
    z = advantage / math.sqrt(1e-8 + 1.0 / (1.5 * math.sqrt(weight)))
    index = clamp_to_table((z + CDF_TABLE_RADIUS) * ((CDF_TABLE_LENGTH - 1) / (2 * CDF_TABLE_RADIUS)), CDF_TABLE_LENGTH)
    i = int(index)
    probability: float = (
        workspace.cdf_table[i] + (index - i) * (workspace.cdf_table[i + 1] - workspace.cdf_table[i]) + 0.0001
    )
    exponent = workspace.value_weight_exponent
    return math.sqrt(probability) if exponent == 0.5 else math.pow(probability, exponent)


@inner
def recompute_node(workspace: Workspace, search: Search, graph: Graph, node_index: int) -> None:
    """Recompute all of a node's values, except its visits, from its children and its own evaluation."""
    nodes, edges = graph.nodes, graph.edges
    node = nodes[node_index]
    first, count = node.first_edge, node.edge_count
    total = max_weight = plain_utility = 0.0
    for i in range(count):
        edge = edges[first + i]
        child = nodes[edge.child]
        weight = edge_weight(edge, child)
        workspace.weights[i] = weight
        total += weight
        max_weight = max(max_weight, weight)
        plain_utility += weight * child.utility
    searched = total
    if workspace.use_noise_pruning:
        total, plain_utility = prune_noise(workspace, graph, node)

    # Noise sends single visits to moves that the net would never try. They are left out of the root's values.
    noisy = node_index == ROOT and workspace.root_noise_enabled != 0 and not search.plain_root
    noisy = noisy and workspace.use_noise_pruning == 0  # noise pruning already discounts those visits
    subtracted = min(workspace.chosen_move_subtract, max_weight / PRUNE_CAP_DIVISOR) if noisy else 0.0
    min_weight = min(workspace.chosen_move_prune, max_weight / PRUNE_CAP_DIVISOR) if noisy else 0.0

    sign = 1.0 if node.white_moves else -1.0
    mean_utility = plain_utility / max(total, 1e-300)
    counted = utility = utility_sq = win_loss = no_result = score = score_sq = lead = weight_sq = 0.0
    for i in range(count):
        weight = workspace.weights[i]
        if weight <= subtracted or weight < min_weight:
            continue
        child = nodes[edges[first + i].child]
        adjusted = weight - subtracted
        if count > 1:
            adjusted *= _value_weight(workspace, sign * (child.utility - mean_utility), weight)
        counted += adjusted
        utility += adjusted * child.utility
        utility_sq += adjusted * child.utility_sq
        win_loss += adjusted * child.win_loss
        no_result += adjusted * child.no_result
        score += adjusted * child.score
        score_sq += adjusted * child.score_sq
        lead += adjusted * child.lead
        weight_sq += (adjusted / child.weight) * (adjusted / child.weight) * child.weight_sq

    # Value weighting only moves weight between the children, so their total is restored.
    scale = total / counted if counted > 0 else 0.0
    if node.bias != NONE and counted > 0:
        bias_weight = double(np.float32(math.pow(searched, workspace.subtree_value_bias_weight_exponent)))
        bias_error = (utility / counted - node.net_utility) * bias_weight
        bias = graph.biases[node.bias]
        bias.error += bias_error - node.bias_error
        bias.weight += bias_weight - node.bias_weight
        node.bias_error, node.bias_weight = bias_error, bias_weight

    own_utility = _corrected_net_utility(workspace, node, graph.biases)
    own = net_weight(workspace, search, graph, node_index)
    node.weight = total + own
    node.weight_sq = scale * scale * weight_sq + own * own
    share = 1.0 / node.weight
    node.utility = share * (scale * utility + own * own_utility)
    node.utility_sq = share * (scale * utility_sq + own * own_utility * own_utility)
    node.win_loss = share * (scale * win_loss + own * node.net_win_loss)
    node.no_result = share * (scale * no_result + own * node.net_no_result)
    node.score = share * (scale * score + own * node.net_score)
    node.score_sq = share * (scale * score_sq + own * node.net_score_sq)
    node.lead = share * (scale * lead + own * node.net_lead)


@inner
def prefetch_path(search: Search, graph: Graph) -> None:
    """Start to load what `back_up` reads. Other games have pushed it out of the cache since the playout began.

    Each step needs the one before it, so it is taken at all depths at once.
    """
    nodes, edges = graph.nodes, graph.edges
    prefetch(nodes[search.leaf], _NODE_BYTES)
    for depth in range(search.depth):
        prefetch(nodes[np.int32(search.path[depth, 0])], _NODE_BYTES)
    for depth in range(search.depth):
        node = nodes[np.int32(search.path[depth, 0])]
        prefetch(edges[node.first_edge], node.edge_count * _EDGE_BYTES)
        prefetch(graph.biases[node.bias], CACHE_LINE)
    for depth in range(search.depth):
        node = nodes[np.int32(search.path[depth, 0])]
        for i in range(node.edge_count):
            prefetch(nodes[edges[node.first_edge + i].child], CACHE_LINE)


@inner
def back_up(workspace: Workspace, search: Search, graph: Graph) -> None:
    """Add a finished playout's visit to every edge and node on its path, from the leaf up, and recompute the nodes."""
    for depth in range(search.depth - 1, -1, -1):
        node_index: int = search.path[depth, 0]
        edge_index: int = search.path[depth, 1]
        graph.edges[edge_index].visits += 1
        graph.nodes[node_index].visits += 1
        recompute_node(workspace, search, graph, node_index)
    search.playouts_left -= 1
    workspace.playouts += 1
