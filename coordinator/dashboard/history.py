"""Keeps recent samples of the status, so that the page's charts are full as soon as it opens."""

import threading
from collections import deque
from collections.abc import Container, Iterator
from typing import Any

from katafleet.coordinator.dashboard.overview import Overview

POINTS = 180
_MAX_STEP_SECONDS = 8.0
_FLEET_SERIES = ("evals_per_s", "device_busy", "host_busy", "rows")

_Key = tuple[str, ...]
"""Names a series: ("fleet", field), ("node", name) or ("worker", node, GPU, job)."""


class History:
    """Time series for the charts. They start at one point a second, and are downsampled until they span 24 minutes."""

    def __init__(self) -> None:
        self.step_seconds = 1.0
        self._times: deque[float] = deque(maxlen=POINTS)
        self._series: dict[_Key, deque[float | None]] = {}
        self._lock = threading.Lock()

    def add(self, overview: Overview, now: float) -> None:
        with self._lock:
            if len(self._times) == POINTS and self.step_seconds < _MAX_STEP_SECONDS:
                self.step_seconds *= 2
                self._times = _thinned(self._times)
                self._series = {key: _thinned(series) for key, series in self._series.items()}
            values = dict(_values(overview))
            self._series = {key: self._series.get(key) or deque([None] * len(self._times), POINTS) for key in values}
            self._times.append(round(now, 1))
            for key, value in values.items():
                self._series[key].append(None if value is None else round(value, 2 if value < 100 else None))

    def to_json(self, opened: Container[str]) -> dict[str, Any]:
        """Return the series for `/api/history`. Workers' series are included only for the nodes in `opened`."""
        with self._lock:
            wanted = (key for key in self._series if key[0] != "worker" or key[1] in opened)
            return {
                "times": list(self._times),
                "series": [{"key": key, "values": list(self._series[key])} for key in wanted],
            }


def _thinned(series: deque[Any]) -> deque[Any]:
    return deque(list(series)[1::2], POINTS)


def _values(overview: Overview) -> Iterator[tuple[_Key, float | None]]:
    is_known = overview.coordinator != "starting"
    for name in _FLEET_SERIES:
        yield ("fleet", name), getattr(overview.totals, name) if is_known else None
    for node in overview.nodes:
        yield ("node", node.name), node.evals_per_s if is_known else None
        for worker in node.workers:
            yield ("worker", node.name, worker.gpu, worker.job), worker.evals_per_s if is_known else None
