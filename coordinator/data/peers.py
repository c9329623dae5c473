"""Finds the nodes whose games differ from those that their peers played with the same net and settings."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from katafleet.storage.lanes.game_sums import Moments

STANDARD_ERRORS = 5.0
"""The significance threshold. With a thousand nodes and five measures, 1 comparison in 350 flags a node by chance."""
MIN_EFFECT = 0.1
"""The smallest difference to flag, in standard deviations of one game.

With a month of games, far smaller and harmless differences would be statistically significant.
"""
MIN_GAMES = 20

Measures = dict[str, Moments]
"""The moments of each measure, by the measure's name."""


class Difference(NamedTuple):
    """One measure in which a node differs significantly from its peers."""

    measure: str
    mean: float
    peers_mean: float
    standard_errors: float

    def text(self) -> str:
        return f"{self.measure} {self.mean:.3g} against {self.peers_mean:.3g}"


def differing_nodes(
    groups: Mapping[Hashable, Mapping[str, Measures]], live_shares: Mapping[str, float]
) -> dict[str, list[Difference]]:
    """Return the nodes that differ from their peers, each with its differences.

    Each group maps nodes to the measures of games that should be alike. `live_shares` gives each node's live games per
    finished game. The worst node is flagged and excluded, and the comparison is repeated, since an outlier would make
    its peers look odd too. If there are only two nodes, both are flagged.
    """
    marked: dict[str, list[Difference]] = {}
    while found := _differences(groups.values(), live_shares, marked.keys()):
        worst = {node: max(it.standard_errors for it in differences) for node, differences in found.items()}
        marked |= {node: found[node] for node in found if math.isclose(worst[node], max(worst.values()), rel_tol=1e-6)}
    return marked


def _differences(
    groups: Collection[Mapping[str, Measures]], live_shares: Mapping[str, float], left_out: Collection[str]
) -> dict[str, list[Difference]]:
    pairs: defaultdict[tuple[str, str], list[tuple[Moments, Moments]]] = defaultdict(list)
    peers_live: defaultdict[str, float] = defaultdict(float)
    for group in groups:
        nodes = {node: measures for node, measures in group.items() if node not in left_out}
        for node, measure, own, peers in _against_peers(nodes):
            pairs[node, measure].append((own, peers))
        steadiest = heapq.nsmallest(2, nodes, key=live_shares.__getitem__)
        for node in nodes:
            others = (live_shares[other] for other in steadiest if other != node)
            peers_live[node] = max(peers_live[node], min(others, default=0.0))
    found = defaultdict(list)
    for (node, measure), compared in pairs.items():
        # Short games end first, which biases a node's mean by up to about its share of live games.
        min_effect = MIN_EFFECT + max(live_shares[node], peers_live[node])
        if difference := _difference(measure, compared, min_effect):
            found[node].append(difference)
    return found


def _against_peers(nodes: Mapping[str, Measures]) -> Iterator[tuple[str, str, Moments, Moments]]:
    for measure in next(iter(nodes.values()), ()):
        counted = {node: measures[measure] for node, measures in nodes.items() if measures[measure].weight}
        if len(counted) > 1:
            whole = Moments.sum(counted.values())
            yield from ((node, measure, own, whole.without(own)) for node, own in counted.items())


def _difference(measure: str, compared: list[tuple[Moments, Moments]], min_effect: float) -> Difference | None:
    """Test one measure of a node against its peers, and return the difference if it is significant.

    `compared` has the node's moments and its peers' for each group. Groups are weighted by inverse variance.
    """
    weights = [1 / (1 / own.games + 1 / peers.games) for own, peers in compared]
    means, variances = [], []
    for side in zip(*compared, strict=True):
        if (degrees_of_freedom := sum(it.games - 1 for it in side)) < MIN_GAMES - 1:
            return None
        means.append(
            sum(weight * it.total / it.weight for weight, it in zip(weights, side, strict=True)) / sum(weights)
        )
        variances.append(sum(it.games * it.variance for it in side) / degrees_of_freedom)
    effect = abs(means[0] - means[1]) / max(math.sqrt(max(variances)), 1e-6)
    standard_errors = effect * math.sqrt(sum(weights))
    stands_out = effect > min_effect and standard_errors > STANDARD_ERRORS
    return Difference(measure, means[0], means[1], standard_errors) if stands_out else None
