"""Finds the nodes whose games differ from those that their peers played with the same net and settings."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from katafleet.storage.game_sums import Moments

STANDARD_ERRORS = 5.0
"""With a thousand nodes and five measures, chance alone marks a node in one look of 350."""
SMALLEST_EFFECT = 0.1
"""In standard deviations of one game. Over a month, far smaller and harmless differences would be sure."""
MIN_GAMES = 20

Measures = dict[str, Moments]
"""By name."""


class Difference(NamedTuple):
    """One measure in which a node stands out."""

    measure: str
    mean: float
    peers_mean: float
    standard_errors: float

    def text(self) -> str:
        return f"{self.measure} {self.mean:.3g} against {self.peers_mean:.3g}"


def differing_nodes(
    groups: Mapping[Hashable, Mapping[str, Measures]], live_shares: Mapping[str, float]
) -> dict[str, list[Difference]]:
    """Each group has, by node, games that ought to be alike. `live_shares` are the nodes' live games per finished one.

    The worst node is marked and left out, and so on, or it would make its peers look odd. Of two, both are marked.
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
        # Short games end first, so a node's mean is off by up to about this much while its long ones are live.
        smallest_effect = SMALLEST_EFFECT + max(live_shares[node], peers_live[node])
        if difference := _difference(measure, compared, smallest_effect):
            found[node].append(difference)
    return found


def _against_peers(nodes: Mapping[str, Measures]) -> Iterator[tuple[str, str, Moments, Moments]]:
    for measure in next(iter(nodes.values()), ()):
        counted = {node: measures[measure] for node, measures in nodes.items() if measures[measure].weight}
        if len(counted) > 1:
            whole = Moments.sum(counted.values())
            yield from ((node, measure, own, whole.without(own)) for node, own in counted.items())


def _difference(measure: str, compared: list[tuple[Moments, Moments]], smallest_effect: float) -> Difference | None:
    """From the node's games and its peers' in each group, which counts for as much as it can tell."""
    weights = [1 / (1 / own.games + 1 / peers.games) for own, peers in compared]
    means, variances = [], []
    for side in zip(*compared, strict=True):
        if (freedom := sum(it.games - 1 for it in side)) < MIN_GAMES - 1:
            return None
        means.append(
            sum(weight * it.total / it.weight for weight, it in zip(weights, side, strict=True)) / sum(weights)
        )
        variances.append(sum(it.games * it.variance for it in side) / freedom)
    effect = abs(means[0] - means[1]) / max(math.sqrt(max(variances)), 1e-6)
    standard_errors = effect * math.sqrt(sum(weights))
    stands_out = effect > smallest_effect and standard_errors > STANDARD_ERRORS
    return Difference(measure, means[0], means[1], standard_errors) if stands_out else None
