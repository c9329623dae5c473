"""Uncertainty weighting and noise pruning, which make a node's weight differ from its number of visits."""

import math

from katafleet.worker.jit import double, inner
from katafleet.worker.search.records import FIRST_VERSION_WITH_ERRORS, Graph, Node, Search, Workspace
from katafleet.worker.search.utility import score_utility_slope

_TOLERATED_SHARES = 2.0
"""Noise pruning leaves a child this many times the weight that its prior earns."""


@inner
def _weighs_by_uncertainty(workspace: Workspace, search: Search) -> bool:
    return workspace.use_uncertainty != 0 and search.scales.version >= FIRST_VERSION_WITH_ERRORS


@inner
def final_weight(workspace: Workspace, search: Search) -> float:
    """Return the weight of a visit to a finished game, which is that of an evaluation with no error."""
    return workspace.uncertainty_max_weight if _weighs_by_uncertainty(workspace, search) else 1.0


@inner
def net_weight(workspace: Workspace, search: Search, graph: Graph, node_index: int) -> float:
    """Return the weight of a node's own evaluation. It falls as the net's expected error in the utility grows."""
    if not _weighs_by_uncertainty(workspace, search):
        return 1.0
    errors = graph.errors[node_index]
    slope = score_utility_slope(workspace, search, double(graph.nodes[node_index].net_score))
    error = workspace.win_loss_utility_factor * errors.win_loss + slope * errors.score
    if workspace.uncertainty_exponent != 1.0:
        error = math.pow(error, workspace.uncertainty_exponent)
    return 1.0 / (1.0 / workspace.uncertainty_max_weight + error / workspace.uncertainty_coeff)


@inner
def prune_noise(workspace: Workspace, graph: Graph, node: Node) -> tuple[float, float]:
    """Lower `workspace.weights` for children that are worse than the earlier ones, yet outweigh their priors' share.

    Returns the children's total weight, and the weighted sum of their utilities.
    """
    sign = 1.0 if node.white_moves else -1.0
    total = white_utility = priors = 0.0
    for i in range(node.edge_count):
        edge = graph.edges[node.first_edge + i]
        weight, prior, child = workspace.weights[i], max(double(edge.prior), 1e-30), graph.nodes[edge.child]
        if total > 0:
            shortfall = sign * (white_utility / total - child.utility)
            excess = weight - _TOLERATED_SHARES * total * prior / priors
            if shortfall > 0 and excess > 0:
                lost_share = 1.0 - math.exp(-shortfall / workspace.noise_prune_utility_scale)
                weight = workspace.weights[i] = weight - min(lost_share * excess, workspace.noise_pruning_cap)
        total += weight
        white_utility += weight * child.utility
        priors += prior
    return total, white_utility
