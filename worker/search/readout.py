"""From a finished search to the move to play and the training targets. C is the number of the root's edges."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from configs.schema.search import SearchConfig
from worker.jit import kernel
from worker.search.graph import graph_of
from worker.search.records import ROOT, Graph
from worker.search.selection import edge_weight, exploration
from worker.search.utility import utility_with_bonus

Floats = NDArray[np.float64]

SMALLEST_TOP_TARGET = 10
LARGEST_TOP_TARGET = 30_000


@kernel
def list_root_moves(
    game: int, benches: NDArray[Any], searches: NDArray[Any], graphs: Graph, out: NDArray[Any]
) -> tuple[int, float]:
    """Fill `out` with a ROOT_MOVE for each edge. Returns their number, and the root's exploration factor."""
    bench, search, graph = benches[0], searches[game], graph_of(graphs, game)
    root = graph.nodes[ROOT]
    total = 0.0
    for i in range(root.edge_count):
        edge, entry = graph.edges[root.first_edge + i], out[i]
        child = graph.nodes[edge.child]
        entry.move, entry.prior, entry.edge_visits, entry.child_visits = (
            edge.move,
            edge.prior,
            edge.visits,
            child.visits,
        )
        entry.weight = edge_weight(edge, child)
        entry.weight_sq = child.weight_sq * (edge.visits / max(child.visits, 1))
        entry.win_loss, entry.score = min(max(child.win_loss * 1.0, -1.0), 1.0), child.score
        entry.utility, entry.utility_sq = child.utility, child.utility_sq
        entry.mover_utility = utility_with_bonus(bench, search, child, edge.move) * (1.0 if root.white_moves else -1.0)
        total += entry.weight
    return root.edge_count, exploration(bench, root, total)


class RootVerdict:
    """How much each of the root's moves deserves to be played, from the ROOT_MOVE records [C] of a search."""

    def __init__(self, config: SearchConfig, moves: NDArray[Any], exploration_factor: float) -> None:
        self._config = config
        prior, weight, visits = moves["prior"].astype(np.float64), moves["weight"], moves["edge_visits"]
        # The last visit is discounted and the prior counts a little, which steadies the choice when visits are few.
        leader = int(np.argmax(weight * (visits - 1.0) / visits + 2.0 * prior))
        self._leader_weight = weight[leader]

        # Forced visits are taken back: a move keeps only the weight at which it would be as urgent as the leader.
        gap = exploration_factor * prior[leader] / (1.0 + weight[leader]) + moves["mover_utility"][leader]
        gap = np.maximum(gap - moves["mover_utility"], 0.0)
        earned = np.divide(exploration_factor * prior, gap, out=np.full(len(gap), np.inf), where=gap > 0) - 1.0
        self._earned: Floats = np.ceil(np.minimum(np.maximum(earned, 0.0), weight))
        self._earned[leader] = weight[leader]

        self._radius = _confidence_radius(config, moves)
        self.mover_lcb: Floats = moves["mover_utility"] - self._radius

    def merits(self, *, by_lcb: bool) -> Floats:
        """[C], in units of visits."""
        merits = self._earned.copy()
        if by_lcb and self._config.use_lcb_for_selection:
            self._favour_best_lcb(merits)
        return without_stragglers(self._config, merits)

    def _favour_best_lcb(self, merits: Floats) -> None:
        eligible = (merits > 0) & (merits >= self._config.min_visit_prop_for_lcb * self._leader_weight)
        best = int(np.argmax(np.where(eligible, self.mover_lcb, -np.inf)))
        if best == 0 and not self._config.use_non_buggy_lcb:
            return
        # Against each rival, by how many times could the interval widen before the rival's bound won? Five at most.
        lead = self.mover_lcb[best] - self.mover_lcb
        beaten = lead >= 0
        widening = (self._radius[beaten] + lead[beaten]) / (self._radius[beaten] + 0.2 * lead[beaten])
        merits[best] = np.max(widening * widening * merits[beaten])


def _confidence_radius(config: SearchConfig, moves: NDArray[Any]) -> Floats:
    """[C]. A sample of the widest possible spread is mixed in, with a weight that fades fast as visits come."""
    widest = config.win_loss_utility_factor + config.static_score_utility_factor + config.dynamic_score_utility_factor
    weight, weight_sq = moves["weight"], moves["weight_sq"]
    doubt = weight * (weight_sq / (weight * weight)) ** 3
    variance = np.maximum(moves["utility_sq"] - moves["utility"] ** 2, 1e-8) + widest**2 * doubt / (weight + doubt)
    radius: Floats = config.lcb_stdevs * np.sqrt(variance * (weight_sq + doubt * doubt)) / (weight + doubt)
    return radius


def without_stragglers(config: SearchConfig, merits: Floats) -> Floats:
    most = merits.max() / 64
    kept = np.maximum(merits - min(config.chosen_move_subtract, most), 0.0)
    return np.where(merits < min(config.chosen_move_prune, most), 0.0, kept)


def policy_target(merits: Floats) -> NDArray[np.int16]:
    top = merits.max()
    scale = min(max(top, SMALLEST_TOP_TARGET), LARGEST_TOP_TARGET) / top
    target: NDArray[np.int16] = np.floor(merits * scale + 0.5).astype(np.int16)
    return target


def entropy(probabilities: NDArray[np.floating]) -> float:
    positive = probabilities[probabilities > 0].astype(np.float64)
    return max(0.0, -float(positive @ np.log(positive)))


def surprise(probabilities: Floats, priors: NDArray[np.float32]) -> float:
    """The Kullback-Leibler divergence of what the search found from what the net expected."""
    played = probabilities > 0
    found, expected = probabilities[played], np.maximum(priors[played].astype(np.float64), 1e-100)
    return max(0.0, float(found @ np.log(found / expected)))


def faded(config: SearchConfig, early: float, late: float, turn: int, area: int) -> float:
    """A temperature that starts at `early` and fades to `late`, sooner on a smaller board."""
    halflives = turn / config.chosen_move_temperature_halflife * 19 / math.sqrt(area)
    return late + (early - late) * math.pow(0.5, halflives)


def draw_move(merits: Floats, temperature: float, only_below: float, uniform: float) -> int:
    """An index into `merits`. The temperature acts on the part of each probability that is below `only_below`."""
    if temperature <= 1e-4 and only_below >= 1:
        return int(np.argmax(merits))
    candidates = np.flatnonzero(merits)
    logs = np.log(merits[candidates] / merits.max())
    knee = min(0.0, math.log(max(only_below, 1e-50) * merits.sum() / merits.max()))
    tempered = np.where(logs > knee, logs, knee + (logs - knee) / max(temperature, 1e-9))
    running = np.cumsum(np.exp(tempered))
    return int(candidates[np.searchsorted(running, uniform * running[-1])])
