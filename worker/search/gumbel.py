"""Gumbel search at the root: it samples moves without replacement, and halves them in rounds until one is left.

The method is from Danihelka and others, "Policy improvement by planning with Gumbel" (ICLR 2022). Below the root the
search stays PUCT. Arrays are [P], by policy index, and values are the mover's utilities.
"""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go import NO_MOVE
from katafleet.worker.jit import double, inner
from katafleet.worker.search.records import NONE, ROOT, Graph, Search, Workspace
from katafleet.worker.search.rng import uniform
from katafleet.worker.search.selection import NEW_EDGE
from katafleet.worker.search.utility import utility_with_bonus

Floats = NDArray[np.float64]

_VISITS_OFFSET, _VALUE_SCALE = 50, 0.1
"""The paper's c_visit and c_scale, as mctx sets them. Three times that scale learnt 7x7 no faster."""
_MIN_PRIOR = 1e-30


@inner
def is_gumbel(workspace: Workspace, search: Search) -> bool:
    """True if the root has a Gumbel search. One with a hint does not, since halving could drop the hint at once."""
    return workspace.root_gumbel_moves > 0 and not search.plain_root and search.hint_move == NO_MOVE


@inner
def _prior_logit(search: Search, index: int) -> float:
    return math.log(max(double(search.root_priors[index]), _MIN_PRIOR))


@inner
def visits_in_turn(moves: int, playouts: int, playout: int) -> int:
    """Return how many visits a move must already have to get playout number `playout`, counted from 0.

    That is the schedule of a sequential halving, which starts with `moves` moves and shares out `playouts` playouts.
    """
    if moves == 1:
        return playout
    rounds, visits = math.ceil(math.log2(moves)), 0
    while True:
        each = max(1, playouts // (rounds * moves))
        if playout < each * moves:
            return visits + playout // moves
        playout, visits, moves = playout - each * moves, visits + each, max(2, moves // 2)


@inner
def values_to_logits(values: Floats, visits: Floats, priors: NDArray[np.float32], net_value: float) -> None:
    """Replace the values by the paper's sigma of the completed Q-values, which is added to the priors' logits.

    An unvisited move gets a mix of the net's value and the visited moves'. All are then rescaled to span 0 to 1.
    """
    total_visits = max_visits = visited_prior = weighted = 0.0
    for i in range(len(values)):
        if visits[i] > 0:
            prior = max(double(priors[i]), _MIN_PRIOR)
            total_visits, max_visits = total_visits + visits[i], max(max_visits, visits[i])
            visited_prior, weighted = visited_prior + prior, weighted + prior * values[i]
    mixed = (net_value + total_visits * weighted / max(visited_prior, _MIN_PRIOR)) / (1.0 + total_visits)
    low, high = math.inf, -math.inf
    for i in range(len(values)):
        if visits[i] == 0:
            values[i] = mixed
        low, high = min(low, values[i]), max(high, values[i])
    factor = (_VISITS_OFFSET + max_visits) * _VALUE_SCALE / max(high - low, 1e-8)
    for i in range(len(values)):
        values[i] = factor * (values[i] - low)


@inner
def best_with_visits(noisy_logits: NDArray[np.float32], value_logits: Floats, visits: Floats, wanted: float) -> int:
    """Return the index of the move with the highest sum of the two logits, among those with `wanted` visits."""
    best, best_sum = NONE, -math.inf
    for i in range(len(visits)):
        if visits[i] == wanted and noisy_logits[i] + value_logits[i] > best_sum:
            best, best_sum = i, noisy_logits[i] + value_logits[i]
    return best


@inner
def draw_gumbels(workspace: Workspace, search: Search) -> None:
    """Fill `search.noisy_logits` from the root's priors, and set `search.gumbel_moves`."""
    allowed = 0
    for index in range(workspace.policy_length):
        search.noisy_logits[index] = -math.inf
        if search.root_allowed[workspace.move_of_index[index]]:
            search.noisy_logits[index] = _prior_logit(search, index) - math.log(-math.log(uniform(search)))
            allowed += 1
    search.gumbel_moves = min(allowed, workspace.root_gumbel_moves)


@inner
def _judge_moves(workspace: Workspace, search: Search, graph: Graph) -> tuple[Floats, Floats]:
    """Return the root moves' logits from `values_to_logits` and their visits, in the workspace's temporary arrays."""
    root, length = graph.nodes[ROOT], workspace.policy_length
    values, visits, sign = workspace.weights[:length], workspace.merits[:length], 1.0 if root.white_moves else -1.0
    for index in range(length):
        visits[index] = 0.0
    for i in range(root.edge_count):
        edge = graph.edges[root.first_edge + i]
        index = workspace.index_of_move[edge.move]
        visits[index] = edge.visits
        values[index] = sign * utility_with_bonus(workspace, search, graph.nodes[edge.child], edge.move)
    net_value = sign * double(root.net_utility)
    values_to_logits(values, visits, search.root_priors[:], net_value)
    return values, visits


@inner
def select_root_edge(workspace: Workspace, search: Search, graph: Graph) -> int:
    """Return the root's edge to follow, or NEW_EDGE after making the chosen move its `next_index`."""
    root = graph.nodes[ROOT]
    values, visits = _judge_moves(workspace, search, graph)
    done = root.visits - 1
    wanted = visits_in_turn(int(search.gumbel_moves), done + search.playouts_left, done)
    # Some move has those visits, since the search began with none and each playout adds one to one move.
    index = best_with_visits(search.noisy_logits[:], values, visits, float(wanted))
    for i in range(root.edge_count):
        if graph.edges[root.first_edge + i].move == workspace.move_of_index[index]:
            return root.first_edge + i
    root.next_index, root.next_prior = index, search.root_priors[index]
    return NEW_EDGE


@inner
def finish_gumbel(workspace: Workspace, search: Search, graph: Graph) -> int:
    """Return the move to play, and leave the improved policy in `workspace.weights`, scaled so that its top is 1."""
    values, visits = _judge_moves(workspace, search, graph)
    max_visits, top = 0.0, -math.inf
    for index in range(len(visits)):
        max_visits = max(max_visits, visits[index])
    chosen = best_with_visits(search.noisy_logits[:], values, visits, max_visits)
    for index in range(len(values)):
        is_allowed = search.root_allowed[workspace.move_of_index[index]]
        values[index] += _prior_logit(search, index) if is_allowed else -math.inf
        top = max(top, values[index])
    for index in range(len(values)):
        values[index] = math.exp(values[index] - top)
    return int(workspace.move_of_index[chosen])
