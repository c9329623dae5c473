"""Reads a GPU's sensors on a thread of its own, so that a driver that hangs or fails cannot hold up a worker."""

import math
import threading
from dataclasses import replace

from katafleet.common import clock
from katafleet.coordinator.cluster import GpuReading, Throttle
from katafleet.coordinator.hosts.ecc_record import EccRecord
from katafleet.coordinator.hosts.sensors import Sensor, open_sensor
from katafleet.coordinator.repeat import Repeater
from katafleet.nn.machine.devices import Gpu

POLL_SECONDS = 5.0
RECENT_SECONDS = 30.0
"""How long a reading or a throttle is shown. Speeds cover as long, so a throttle is shown beside its effect."""
WAIT_SECONDS = 3.0
"""The longest that a commit waits for a reading."""


class GpuMonitor:
    """Keeps a GPU's latest reading. If the GPU `plays`, it also watches for uncorrectable errors.

    An idle, quarantined GPU is not watched, so that the next worker to play on it finds any further rise.
    """

    def __init__(self, gpu: Gpu, *, plays: bool) -> None:
        self._gpu, self._record = gpu, EccRecord(gpu) if plays else None
        self._sensor: Sensor | None = None
        self._throttled_at: dict[Throttle, float] = {}
        self._latest = GpuReading(), -math.inf
        """The last reading, and the time at which it began."""
        self._busy_since = math.inf
        self._changed = threading.Condition()
        self._repeater = Repeater("read the GPU's sensors", self._poll, retry=POLL_SECONDS)

    def reading(self) -> GpuReading:
        """Return the latest reading, with all recent throttles, or an empty one if it is too old. It never waits."""
        reading, read_at = self._latest
        return reading if clock.monotonic() - read_at <= RECENT_SECONDS else GpuReading()

    def problem(self, *, fresh: bool) -> str:
        """Return why the GPU's results cannot be trusted, or "". With `fresh`, first wait briefly for a new reading."""
        asked_at = clock.monotonic()
        if fresh and asked_at - self._busy_since < WAIT_SECONDS:
            with self._changed:
                self._repeater.wake()
                self._changed.wait_for(lambda: self._latest[1] >= asked_at, WAIT_SECONDS)
        return self._record.problem if self._record else ""

    def close(self) -> None:
        self._repeater.close()

    def _poll(self) -> float:
        began = self._busy_since = clock.monotonic()
        reading = GpuReading()
        try:
            self._sensor = self._sensor or open_sensor(self._gpu)
            reading = self._sensor()
            if self._record and reading.uncorrected_errors is not None:
                self._record.note(reading.uncorrected_errors)
        finally:
            self._throttled_at |= dict.fromkeys(reading.throttles, began)
            recent = frozenset(why for why, at in self._throttled_at.items() if began - at <= RECENT_SECONDS)
            with self._changed:
                self._latest, self._busy_since = (replace(reading, throttles=recent), began), math.inf
                self._changed.notify_all()
        return POLL_SECONDS
