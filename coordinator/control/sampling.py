"""Turns the overviews that a coordinator takes of its own nodes into the sums that the history keeps."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from katafleet.coordinator.dashboard.limits import Peers
from katafleet.coordinator.dashboard.overview import NodeOverview, WorkerOverview
from katafleet.coordinator.history.archive import Archive, PageKind
from katafleet.coordinator.history.pages import FIELDS, Name
from katafleet.coordinator.status import Limit

_MAX_GAP_SECONDS = 30.0
"""A longer gap between samples means that this process was frozen, and nothing is known of most of it."""

_Sums = dict[str, float]


class Sampler:
    """Adds each sample to the archive, as what held since the one before."""

    def __init__(self, archive: Archive, now: float) -> None:
        self._archive, self._sampled_at = archive, now
        self._counts: dict[tuple[str, ...], int] = {}
        """The last value of each counter, by node, device and what it counts."""

    def add(self, nodes: Sequence[NodeOverview], now: float) -> None:
        since = max(self._sampled_at, now - _MAX_GAP_SECONDS)
        if now <= since:
            self._sampled_at = now
            return
        gains, peers = self._gains(nodes), Peers(worker for node in nodes for worker in node.workers)
        sums: dict[PageKind, dict[Name, _Sums]] = {"nodes": {}, "devices": {}}
        for node in nodes:
            by_device: dict[str, list[WorkerOverview]] = {gpu: [] for gpu in gains[node.name] if gpu}
            for worker in (running := [it for it in node.workers if it.phase != "stopped"]):
                by_device.setdefault(worker.gpu, []).append(worker)
            for gpu, workers in by_device.items():
                limit = next((worker.limit for worker in workers if worker.limit), None)
                own = _sums(workers, peers, limit, now - since)
                sums["devices"][node.name, gpu] = own | dict(gains[node.name][gpu])
            if node.state != "dead" or gains[node.name]:
                own = _sums(running, peers, node.limit, now - since, is_silent=node.unheard_workers > 0)
                sums["nodes"][node.name, ""] = own | dict(sum(gains[node.name].values(), Counter()))
        for kind, series in sums.items():
            table = np.array([[own.get(field, 0) for field in FIELDS] for own in series.values()], np.float32)
            self._archive.add_sums(kind, list(series), table, since, now)
        self._sampled_at = now

    def _gains(self, nodes: Sequence[NodeOverview]) -> Mapping[str, defaultdict[str, Counter[str]]]:
        """Return how much the counters have risen since the last sample, by node, device and field."""
        counts: dict[tuple[str, ...], int] = {}
        for node in nodes:
            for it in node.workers:
                counts[node.name, it.gpu, "rows", it.job] = it.totals.rows
                errors = {"corrected_errors": it.gpu_corrected_errors, "uncorrected_errors": it.gpu_uncorrected_errors}
                for field, count in errors.items():
                    key = node.name, it.gpu, field
                    if count is not None or key in self._counts:  # the count outlasts the worker that reported it
                        counts[key] = max(counts.get(key, 0), self._counts[key] if count is None else count)
            counts |= {(node.name, it.gpu or "", "failures", str(it.time)): 1 for it in node.failures}
        gains: dict[str, defaultdict[str, Counter[str]]] = {node.name: defaultdict(Counter) for node in nodes}
        for place, count in counts.items():
            name, gpu, field, *_ = place
            # A counter that is seen for the first time may have been running for long.
            if (gain := count - self._counts.get(place, 0 if field == "failures" else count)) > 0:
                gains[name][gpu][field] += gain
        self._counts = counts
        return gains


def _sums(
    workers: Sequence[WorkerOverview], peers: Peers, limit: Limit | None, seconds: float, is_silent: bool = False
) -> _Sums:
    """Return the `FIELDS` that grow with time, for these workers of a node or a device."""
    playing = [it for it in workers if it.phase == "playing"]
    paces = [it.pace for it in workers if it.pace is not None]
    degrees = [it.gpu_celsius for it in workers if it.gpu_celsius is not None]
    rates = {
        "seconds": 1,
        "evals": sum(it.evals_per_s for it in workers),
        "peer_evals": sum(peers.evals_per_s(it) or it.evals_per_s for it in workers),
        "pace": min(paces, default=0),
        "compared": bool(paces),
        "playing": len(playing),
        "device_busy": sum(it.device_busy for it in playing),
        "host_busy": sum(it.host_busy for it in playing),
        "silent": is_silent or any(it.phase == "silent" for it in workers),
        "throttled": any(it.gpu_throttle for it in workers),
        "celsius": max(degrees, default=0),
        "measured": bool(degrees),
        f"limit_{limit}": 1,
        f"slow_{limit}": any(it.slow for it in workers),
    }
    return {field: rate * seconds for field, rate in rates.items()}
