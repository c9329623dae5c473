"""Selects the move that a playout tries next: PUCT, with first-play urgency (FPU) and forced visits at the root."""

import math

from katafleet.worker.jit import inner
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search.records import NONE, ROOT, Edge, Node, Search, Workspace
from katafleet.worker.search.utility import utility_range, utility_with_bonus

NEW_EDGE = -2
_HINT_SHARE_OF_MAX_WEIGHT = 0.8


@inner
def edge_weight(edge: Edge, child: Node) -> float:
    """Return the share of a child's weight that came through this edge, and not through other parents."""
    return child.weight * (edge.visits / max(child.visits, 1))


@inner
def exploration(workspace: Workspace, node: Node, children_weight: float) -> float:
    """Return the factor that multiplies prior / (1 + weight) in a move's PUCT value."""
    cpuct = workspace.cpuct_exploration
    if workspace.cpuct_exploration_log != 0:
        cpuct += workspace.cpuct_exploration_log * math.log(1.0 + children_weight / workspace.cpuct_exploration_base)
    if workspace.cpuct_utility_stdev_scale != 0 and node.weight > 1:
        prior, prior_weight = workspace.cpuct_utility_stdev_prior, workspace.cpuct_utility_stdev_prior_weight
        mean_sq = node.utility * node.utility
        squares = (mean_sq + prior * prior) * prior_weight + max(node.utility_sq, mean_sq) * node.weight
        stdev = math.sqrt(max(0.0, squares / (prior_weight + node.weight - 1.0) - mean_sq))
        cpuct *= 1.0 + workspace.cpuct_utility_stdev_scale * (stdev / prior - 1.0)
    return cpuct * math.sqrt(children_weight + 0.01)  # the offset lets the prior choose the very first move


@inner
def _first_play_utility(workspace: Workspace, node: Node, prior_visited: float, special_root: bool) -> float:
    """Return the utility that is assumed for an unvisited move (FPU), for the player to move."""
    net_share = workspace.fpu_parent_weight
    if workspace.fpu_parent_weight_by_visited_policy:
        power = workspace.fpu_parent_weight_by_visited_policy_pow
        net_share = 1.0 - min(1.0, prior_visited * prior_visited if power == 2.0 else prior_visited**power)
    white_utility = node.utility + net_share * (node.net_utility - node.utility)
    reduction = workspace.root_fpu_reduction_max if special_root else workspace.fpu_reduction_max
    utility = (white_utility if node.white_moves else -white_utility) - reduction * math.sqrt(prior_visited)
    worst = -utility_range(workspace)
    towards_loss = (worst - utility) * (workspace.root_fpu_loss_prop if special_root else workspace.fpu_loss_prop)
    return utility + towards_loss


@inner
def _hint_trails(workspace: Workspace, root: Node, child: Node, weight: float) -> bool:
    """Whether one more visit would still leave the hint below its share of the largest of `workspace.weights`."""
    max_weight = 0.0
    for i in range(root.edge_count):
        max_weight = max(max_weight, workspace.weights[i])
    one_visit = (weight + root.weight / root.visits) / (child.visits + 1)
    return weight + one_visit < _HINT_SHARE_OF_MAX_WEIGHT * max_weight


@inner
def select_edge(
    workspace: Workspace, search: Search, nodes: RecordArray[Node], edges: RecordArray[Edge], node_index: int
) -> int:
    """Return the edge to follow, NEW_EDGE for the node's `next_index`, or NONE if the node has no move at all."""
    node = nodes[node_index]
    first, count = node.first_edge, node.edge_count
    prior_visited = children_weight = 0.0
    for i in range(count):
        edge = edges[first + i]
        workspace.weights[i] = edge_weight(edge, nodes[edge.child])
        if edge.prior >= 0:
            prior_visited += edge.prior
            children_weight += workspace.weights[i]

    special_root = node_index == ROOT and not search.plain_root
    forcing = workspace.root_desired_per_child_visits_coeff * children_weight if special_root else 0.0
    scale = exploration(workspace, node, children_weight)
    sign = 1.0 if node.white_moves else -1.0
    best, best_urgency = NONE, -math.inf
    for i in range(count):
        edge = edges[first + i]
        if edge.prior < 0:
            continue
        weight = workspace.weights[i]
        if forcing > 0 and weight < math.sqrt(edge.prior * forcing):
            return first + i
        child = nodes[edge.child]
        if special_root and edge.move == search.hint_move and _hint_trails(workspace, node, child, weight):
            return first + i
        white_utility = utility_with_bonus(workspace, search, child, edge.move) if node_index == ROOT else child.utility
        urgency = scale * edge.prior / (1.0 + weight) + sign * white_utility
        if urgency > best_urgency:
            best, best_urgency = first + i, urgency

    if node.next_index != NONE:
        urgency = scale * node.next_prior + _first_play_utility(workspace, node, prior_visited, special_root)
        if urgency > best_urgency:
            return NEW_EDGE
    return best
