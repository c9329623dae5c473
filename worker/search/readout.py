"""From a finished search to the move to play and the training targets. C is the number of the root's edges."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.channels import LARGEST_TOP_TARGET
from katafleet.worker.go import MOVES
from katafleet.worker.jit import double, inner
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search import records as r
from katafleet.worker.search.records import Node, ResultRecord, RootMove, Search, Workspace
from katafleet.worker.search.root import faded
from katafleet.worker.search.selection import edge_weight, exploration
from katafleet.worker.search.utility import utility_range, utility_with_bonus

Floats = NDArray[np.float64]

SMALLEST_TOP_TARGET = 10
_MAX_WIDENING = 5
_COLDEST = 1e-4
"""At this temperature or below, the best move is always played."""


@inner
def _list_moves(workspace: Workspace, search: Search, graph: r.Graph, moves: RecordArray[RootMove]) -> None:
    """Fill `moves` [C], but for the targets and the earned weights."""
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

        # A sample of the widest possible spread is mixed in, with a weight that fades fast as visits come.
        weight = entry.weight = edge_weight(edge, child)
        weight_sq = child.weight_sq * (edge.visits / max(child.visits, 1))
        doubt = weight * (weight_sq / (weight * weight)) ** 3
        variance = max(child.utility_sq - child.utility**2, 1e-8) + widest**2 * doubt / (weight + doubt)
        radius = workspace.lcb_stdevs * math.sqrt(variance * (weight_sq + doubt * doubt)) / (weight + doubt)
        entry.mover_lcb = entry.mover_utility - radius


@inner
def _take_back_forced_visits(workspace: Workspace, root: Node, moves: RecordArray[RootMove]) -> float:
    """Leave each move only the weight at which it would be as urgent as the leader. Returns the leader's weight."""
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
    best, best_lcb = 0, -math.inf
    for i in range(len(moves)):
        eligible = merits[i] > 0 and merits[i] >= workspace.min_visit_prop_for_lcb * leader_weight
        if eligible and moves[i].mover_lcb > best_lcb:
            best, best_lcb = i, moves[i].mover_lcb
    if best == 0 and not workspace.use_non_buggy_lcb:
        return
    # Against each rival, by how many times could the interval widen before the rival's bound won?
    for i in range(len(moves)):
        lead, radius = moves[best].mover_lcb - moves[i].mover_lcb, moves[i].mover_utility - moves[i].mover_lcb
        if lead > 0:
            widening = (radius + lead) / (radius + lead / _MAX_WIDENING)
            merits[best] = max(merits[best], widening * widening * merits[i])
        elif lead == 0:
            merits[best] = max(merits[best], merits[i])


@inner
def _largest(merits: Floats) -> int:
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
def _drop_stragglers(workspace: Workspace, merits: Floats) -> None:
    most = merits[_largest(merits)] / r.STRAGGLER_RATIO
    subtracted, lightest = min(workspace.chosen_move_subtract, most), min(workspace.chosen_move_prune, most)
    for i in range(len(merits)):
        merits[i] = 0.0 if merits[i] < lightest else max(merits[i] - subtracted, 0.0)


@inner
def _weigh(
    workspace: Workspace, moves: RecordArray[RootMove], leader_weight: float, by_lcb: bool, merits: Floats
) -> None:
    """Fill `merits` [C] with how much each move deserves to be played, in units of visits."""
    for i in range(len(moves)):
        merits[i] = moves[i].earned_weight
    if by_lcb and workspace.use_lcb_for_selection:
        _favour_best_lcb(workspace, moves, leader_weight, merits)
    _drop_stragglers(workspace, merits)


@inner
def policy_target(merit: float, top_merit: float) -> int:
    scale = min(max(top_merit, SMALLEST_TOP_TARGET), LARGEST_TOP_TARGET) / top_merit
    return math.floor(merit * scale + 0.5)


@inner
def draw_move(merits: Floats, temperature: float, only_below: float, uniform: float) -> int:
    """An index into `merits`, which it spoils. The temperature acts on the part of a probability below `only_below`."""
    best = _largest(merits)
    if temperature <= _COLDEST and only_below >= 1:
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
def _describe_merits(merits: Floats, moves: RecordArray[RootMove], numbers: Floats) -> None:
    """Their entropy, and their Kullback-Leibler divergence from what the net expected."""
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
    out[0], out[1], out[2] = win, loss, no_result
    out[3], out[4], out[5] = score, math.sqrt(max(0.0, score_sq - score * score)), lead


@inner
def _read_evaluation(workspace: Workspace, search: Search, result: ResultRecord) -> None:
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
def _weigh_by_policy(workspace: Workspace, search: Search, moves: RecordArray[RootMove]) -> int:
    """A search of one visit has only the policy to go by. Lists the allowed moves, and returns their number."""
    count = 0
    for index in range(workspace.policy_length):
        move = workspace.move_of_index[index]
        if search.root_allowed[move]:
            moves[count].move, moves[count].prior = move, search.root_priors[index]
            workspace.merits[count] = double(search.root_priors[index]) + 1e-50
            count += 1
    _drop_stragglers(workspace, workspace.merits[:count])
    return count


@inner
def read_view(workspace: Workspace, search: Search, result: ResultRecord) -> None:
    """Add to a search's RESULT the plain evaluation that followed it."""
    net, numbers = search.root_evaluation, result.numbers
    numbers[r.VIEW] = double(net[r.NET_WIN]) - double(net[r.NET_LOSS])
    numbers[r.VIEW + 1] = net[r.NET_SCORE]
    numbers[r.VIEW + 2] = _entropy(net[r.NET_POLICY : r.NET_POLICY + workspace.policy_length])


@inner
def read_out(workspace: Workspace, search: Search, graph: r.Graph, result: ResultRecord) -> None:
    """Fill a RESULT from a finished request."""
    numbers, root = result.numbers, graph.nodes[r.ROOT]
    _read_evaluation(workspace, search, result)
    if search.start == r.NO_GRAPH:
        numbers[r.POLICY_ENTROPY] = _entropy(result.net_policy[:])
        return
    numbers[r.POLICY_ENTROPY] = _entropy(search.root_priors[: workspace.policy_length])
    _read_root(root, numbers[:])

    count = root.edge_count or _weigh_by_policy(workspace, search, result.moves[:])
    moves, merits = result.moves[:count], workspace.merits[:count]
    if root.edge_count:
        _list_moves(workspace, search, graph, moves)
        leader_weight = _take_back_forced_visits(workspace, root, moves)
        _weigh(workspace, moves, leader_weight, True, merits)
        top_merit = merits[_largest(merits)]
        for i in range(count):
            moves[i].policy_target = policy_target(merits[i], top_merit)
        _describe_merits(merits, moves, numbers[:])
        _weigh(workspace, moves, leader_weight, search.lcb_picks_move, merits)
    else:
        _describe_merits(merits, moves, numbers[:])

    temperature = faded(search, workspace.chosen_move_temperature_early, workspace.chosen_move_temperature)
    chosen = draw_move(merits, temperature, workspace.chosen_move_temperature_only_below_prob, search.move_draw)
    numbers[r.CHOSEN_MOVE] = moves[chosen].move
