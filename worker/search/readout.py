"""Computes the move to play and the training targets from a finished search.

C is the number of the root's edges. A move's *merit* is KataGo's play selection value: its weight in visits, after
forced visits are pruned and the move with the best lower confidence bound (LCB) is boosted.
"""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.channels import MAX_TOP_TARGET
from katafleet.worker.go import MOVES
from katafleet.worker.jit import double, inner
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search import records as r
from katafleet.worker.search.gumbel import finish_gumbel, is_gumbel
from katafleet.worker.search.records import Node, ResultRecord, RootMove, Search, Workspace
from katafleet.worker.search.root import decayed_temperature
from katafleet.worker.search.selection import edge_weight, exploration
from katafleet.worker.search.utility import utility_range, utility_with_bonus

Floats = NDArray[np.float64]

MIN_TOP_TARGET = 10
_MAX_RADIUS_RATIO = 5
_MIN_TEMPERATURE = 1e-4
"""At this temperature or below, the best move is always played."""


@inner
def _list_moves(workspace: Workspace, search: Search, graph: r.Graph, moves: RecordArray[RootMove]) -> None:
    """Fill every field of `moves` [C] except `policy_target` and `earned_weight`."""
    root = graph.nodes[r.ROOT]
    widest = utility_range(workspace)
    for i in range(len(moves)):
        edge, entry = graph.edges[root.first_edge + i], moves[i]
        child = graph.nodes[edge.child]
        entry.move, entry.prior = edge.move, edge.prior
        entry.edge_visits, entry.child_visits = edge.visits, child.visits
        entry.white_win_loss = min(max(double(child.win_loss), -1.0), 1.0)
        entry.white_score, entry.white_utility = child.score, child.utility
        white_utility = utility_with_bonus(workspace, search, child, edge.move)
        entry.mover_utility = white_utility if root.white_moves else -white_utility

        # The variance includes a prior sample with the widest possible spread, whose weight falls fast with visits.
        weight = entry.weight = edge_weight(edge, child)
        weight_sq = child.weight_sq * (edge.visits / max(child.visits, 1))
        prior_weight = weight * (weight_sq / (weight * weight)) ** 3
        variance = max(child.utility_sq - child.utility**2, 1e-8) + widest**2 * prior_weight / (weight + prior_weight)
        radius = (
            workspace.lcb_stdevs
            * math.sqrt(variance * (weight_sq + prior_weight * prior_weight))
            / (weight + prior_weight)
        )
        entry.mover_lcb = entry.mover_utility - radius


@inner
def _prune_forced_visits(workspace: Workspace, root: Node, moves: RecordArray[RootMove]) -> float:
    """Set each move's `earned_weight`, and return the leading move's weight.

    This is KataGo's policy target pruning: a move keeps only the weight at which its PUCT value equals the leader's.
    """
    leader, best, total = moves[0], -math.inf, 0.0
    for i in range(len(moves)):
        entry = moves[i]
        total += entry.weight
        # The last visit is discounted and the prior counts a little, which steadies the choice when visits are few.
        standing = entry.weight * (entry.edge_visits - 1.0) / entry.edge_visits + 2.0 * entry.prior
        if standing > best:
            leader, best = entry, standing

    factor = exploration(workspace, root, total)
    urgency = factor * leader.prior / (1.0 + leader.weight) + leader.mover_utility
    for i in range(len(moves)):
        entry = moves[i]
        gap = urgency - entry.mover_utility
        earned = factor * entry.prior / gap - 1.0 if gap > 0 else math.inf
        entry.earned_weight = np.ceil(min(max(earned, 0.0), entry.weight))
    leader.earned_weight = leader.weight
    return leader.weight


@inner
def _favour_best_lcb(workspace: Workspace, moves: RecordArray[RootMove], leader_weight: float, merits: Floats) -> None:
    """Boost the merit of the move with the best LCB, among the moves with enough visits."""
    best, best_lcb = 0, -math.inf
    for i in range(len(moves)):
        eligible = merits[i] > 0 and merits[i] >= workspace.min_visit_prop_for_lcb * leader_weight
        if eligible and moves[i].mover_lcb > best_lcb:
            best, best_lcb = i, moves[i].mover_lcb
    if best == 0 and not workspace.use_non_buggy_lcb:
        return
    # The boost over each rival grows with the lead in LCB, measured against the rival's confidence radius.
    for i in range(len(moves)):
        lead, radius = moves[best].mover_lcb - moves[i].mover_lcb, moves[i].mover_utility - moves[i].mover_lcb
        if lead > 0:
            ratio = (radius + lead) / (radius + lead / _MAX_RADIUS_RATIO)
            merits[best] = max(merits[best], ratio * ratio * merits[i])
        elif lead == 0:
            merits[best] = max(merits[best], merits[i])


@inner
def _argmax(merits: Floats) -> int:
    best = 0
    for i in range(len(merits)):
        if merits[i] > merits[best]:
            best = i
    return best


@inner
def _sum(merits: Floats) -> float:
    total = 0.0
    for i in range(len(merits)):
        total += merits[i]
    return total


@inner
def _prune_low_merits(workspace: Workspace, merits: Floats) -> None:
    """Apply `chosenMovePrune` and `chosenMoveSubtract` to the merits."""
    cap = merits[_argmax(merits)] / r.PRUNE_CAP_DIVISOR
    subtracted, min_merit = min(workspace.chosen_move_subtract, cap), min(workspace.chosen_move_prune, cap)
    for i in range(len(merits)):
        merits[i] = 0.0 if merits[i] < min_merit else max(merits[i] - subtracted, 0.0)


@inner
def _compute_merits(
    workspace: Workspace, moves: RecordArray[RootMove], leader_weight: float, by_lcb: bool, merits: Floats
) -> None:
    """Compute the moves' `merits` [C], with the LCB boost if `by_lcb` is set and the bot uses it."""
    for i in range(len(moves)):
        merits[i] = moves[i].earned_weight
    if by_lcb and workspace.use_lcb_for_selection:
        _favour_best_lcb(workspace, moves, leader_weight, merits)
    _prune_low_merits(workspace, merits)


@inner
def policy_target(merit: float, top_merit: float) -> int:
    """Round a merit to a policy target, scaled so that the top move's target is within its allowed range."""
    scale = min(max(top_merit, MIN_TOP_TARGET), MAX_TOP_TARGET) / top_merit
    return math.floor(merit * scale + 0.5)


@inner
def draw_move(merits: Floats, temperature: float, only_below: float, uniform: float) -> int:
    """Sample an index in proportion to `merits`, which are overwritten.

    The temperature applies only to the part of each probability that is below `only_below`.
    """
    best = _argmax(merits)
    if temperature <= _MIN_TEMPERATURE and only_below >= 1:
        return best
    top = merits[best]
    knee = min(0.0, math.log(max(only_below, 1e-50) * _sum(merits) / top))
    for i in range(len(merits)):
        if merits[i] > 0:
            log = math.log(merits[i] / top)
            merits[i] = math.exp(log if log > knee else knee + (log - knee) / max(temperature, 1e-9))
    left = uniform * _sum(merits)
    for i in range(len(merits)):
        left -= merits[i]
        if left < 0:
            return i
    return best


@inner
def _entropy(probabilities: NDArray[np.float32]) -> float:
    total = 0.0
    for i in range(len(probabilities)):
        if probabilities[i] > 0:
            total -= double(probabilities[i]) * math.log(probabilities[i])
    return max(0.0, total)


@inner
def _write_merit_statistics(merits: Floats, moves: RecordArray[RootMove], numbers: Floats) -> None:
    """Write to `numbers` the entropy of the merits, and their Kullback-Leibler divergence from the priors."""
    total = _sum(merits)
    entropy = surprise = 0.0
    for i in range(len(merits)):
        if merits[i] > 0:
            share = merits[i] / total
            entropy -= share * math.log(share)
            surprise += share * math.log(share / max(double(moves[i].prior), 1e-100))
    numbers[r.SEARCH_ENTROPY], numbers[r.POLICY_SURPRISE] = max(0.0, entropy), max(0.0, surprise)


@inner
def _put_values(
    out: Floats, win: float, loss: float, no_result: float, score: float, score_sq: float, lead: float
) -> None:
    """Write the fields of `Values` to the start of `out`."""
    out[0], out[1], out[2] = win, loss, no_result
    out[3], out[4], out[5] = score, math.sqrt(max(0.0, score_sq - score * score)), lead


@inner
def _read_evaluation(workspace: Workspace, search: Search, result: ResultRecord) -> None:
    """Copy the net's evaluation of the root to the result."""
    net, numbers = workspace.weights, result.numbers
    for i in range(r.NET_POLICY):
        net[i] = search.root_evaluation[i]
    win, loss, no_result = net[r.NET_WIN], net[r.NET_LOSS], net[r.NET_NO_RESULT]
    _put_values(numbers[r.NET_VALUES :], win, loss, no_result, net[r.NET_SCORE], net[r.NET_SCORE_SQ], net[r.NET_LEAD])
    for i in range(r.NET_POLICY - r.NET_VARIANCE_TIME):
        numbers[r.NET_ERRORS + i] = net[r.NET_VARIANCE_TIME + i]
    numbers[r.HAS_OWNERSHIP] = search.samples_taken > 0
    for move in range(MOVES):
        result.net_policy[move] = -1
    for index in range(workspace.policy_length):
        result.net_policy[workspace.move_of_index[index]] = search.root_evaluation[r.NET_POLICY + index]


@inner
def _read_root(root: Node, numbers: Floats) -> None:
    # Rounding can leave a mean just outside its range.
    win_loss = min(max(double(root.win_loss), -1.0), 1.0)
    no_result = min(max(double(root.no_result), 0.0), 1.0 - abs(win_loss))
    win, loss = max(0.0, 0.5 * (1.0 - no_result + win_loss)), max(0.0, 0.5 * (1.0 - no_result - win_loss))
    _put_values(numbers[r.SEARCH_VALUES :], win, loss, no_result, root.score, root.score_sq, double(root.lead))
    numbers[r.VISITS], numbers[r.UTILITY], numbers[r.MOVE_COUNT] = root.visits, root.utility, root.edge_count


@inner
def _merits_from_policy(workspace: Workspace, search: Search, moves: RecordArray[RootMove]) -> int:
    """List the allowed moves with their priors as merits, and return their number. It serves a root with no edges."""
    count = 0
    for index in range(workspace.policy_length):
        move = workspace.move_of_index[index]
        if search.root_allowed[move]:
            moves[count].move, moves[count].prior = move, search.root_priors[index]
            workspace.merits[count] = double(search.root_priors[index]) + 1e-50
            count += 1
    _prune_low_merits(workspace, workspace.merits[:count])
    return count


@inner
def _read_gumbel(workspace: Workspace, search: Search, graph: r.Graph, result: ResultRecord) -> None:
    """Fill in the moves, with the improved policy as their targets, and the values of a Gumbel search."""
    root, moves, numbers = graph.nodes[r.ROOT], result.moves, result.numbers
    numbers[r.CHOSEN_MOVE] = finish_gumbel(workspace, search, graph)
    _list_moves(workspace, search, graph, moves[: root.edge_count])
    count, unvisited = root.edge_count, graph.policies[root.policy_row]
    for index in range(workspace.policy_length):
        if unvisited[index] >= 0 and workspace.weights[index] * MAX_TOP_TARGET >= 0.5:
            entry, count = moves[count], count + 1
            entry.move, entry.prior = workspace.move_of_index[index], unvisited[index]
            entry.edge_visits = entry.child_visits = 0
            entry.white_win_loss = entry.white_score = entry.white_utility = 0.0
            entry.mover_lcb = entry.mover_utility = entry.weight = 0.0
    merits, leader = workspace.merits[:count], 0
    for i in range(count):
        merits[i] = MAX_TOP_TARGET * workspace.weights[workspace.index_of_move[moves[i].move]]
        moves[i].policy_target, moves[i].earned_weight = policy_target(merits[i], MAX_TOP_TARGET), moves[i].weight
        if (moves[i].edge_visits, merits[i]) > (moves[leader].edge_visits, merits[leader]):
            leader = i
    _write_merit_statistics(merits, moves[:count], numbers[:])
    # The root's own mean would count the visits that the first rounds spend on bad moves.
    _read_root(graph.nodes[graph.edges[root.first_edge + leader].child], numbers[:])
    numbers[r.VISITS], numbers[r.MOVE_COUNT] = root.visits, count


@inner
def read_view(workspace: Workspace, search: Search, result: ResultRecord) -> None:
    """Add to a search's result the `NetView` from the plain evaluation that followed the search."""
    net, numbers = search.root_evaluation, result.numbers
    numbers[r.VIEW] = double(net[r.NET_WIN]) - double(net[r.NET_LOSS])
    numbers[r.VIEW + 1] = net[r.NET_SCORE]
    numbers[r.VIEW + 2] = _entropy(net[r.NET_POLICY : r.NET_POLICY + workspace.policy_length])


@inner
def read_out(workspace: Workspace, search: Search, graph: r.Graph, result: ResultRecord) -> None:
    """Fill the result record of a finished evaluation or search."""
    numbers, root = result.numbers, graph.nodes[r.ROOT]
    _read_evaluation(workspace, search, result)
    if search.start == r.NO_GRAPH:
        numbers[r.POLICY_ENTROPY] = _entropy(result.net_policy[:])
        return
    numbers[r.POLICY_ENTROPY] = _entropy(search.root_priors[: workspace.policy_length])
    if root.edge_count and is_gumbel(workspace, search):
        _read_gumbel(workspace, search, graph, result)
        return
    _read_root(root, numbers[:])

    count = root.edge_count or _merits_from_policy(workspace, search, result.moves[:])
    moves, merits = result.moves[:count], workspace.merits[:count]
    if root.edge_count:
        _list_moves(workspace, search, graph, moves)
        leader_weight = _prune_forced_visits(workspace, root, moves)
        _compute_merits(workspace, moves, leader_weight, True, merits)
        top_merit = merits[_argmax(merits)]
        for i in range(count):
            moves[i].policy_target = policy_target(merits[i], top_merit)
        _write_merit_statistics(merits, moves, numbers[:])
        _compute_merits(workspace, moves, leader_weight, search.lcb_picks_move, merits)
    else:
        _write_merit_statistics(merits, moves, numbers[:])

    temperature = decayed_temperature(
        search, workspace.chosen_move_temperature_early, workspace.chosen_move_temperature
    )
    chosen = draw_move(merits, temperature, workspace.chosen_move_temperature_only_below_prob, search.move_draw)
    numbers[r.CHOSEN_MOVE] = moves[chosen].move
