"""Tells a failing device from a failing job, sets the one aside and holds the other back."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass

from katafleet.coordinator.cluster import Fault
from katafleet.coordinator.status import SetAside

log = logging.getLogger(__name__)

STRIKE_LIMIT = 30
ERROR_STRIKES = 10
DEATH_STRIKES = 3
"""A process that dies with no word was more often killed by someone than by its device."""
SET_ASIDE_SECONDS = 1800.0
WHOLE_NODE = "all"
"""Stands for the device of a worker that failed before it could say which it had."""

Device = tuple[str, str]
"""Node id and GPU."""


@dataclass(frozen=True)
class Failure:
    """A worker that ended badly, with what is known of the cause."""

    job_id: int
    device: Device
    label: str
    """Names the device for people."""
    reason: str
    strikes: int
    bad_input: bool = False
    fault: Fault | None = None


@dataclass
class _JobHealth:
    """Of one job."""

    has_played: bool = False
    suspect: Device | None = None
    """A device that was set aside on this job's word alone."""
    blame: Failure | None = None
    pause: float = 0.0
    retry_at: float = 0.0


class Health:
    """Counts failures against devices and jobs, to set the one aside or hold the other back."""

    def __init__(self) -> None:
        self._strikes: dict[Device, int] = {}
        self._set_aside: dict[Device, SetAside] = {}
        self._jobs: defaultdict[int, _JobHealth] = defaultdict(_JobHealth)

    def failed(self, failure: Failure, now: float, *, fine_elsewhere: bool, other_devices: bool) -> None:
        """`fine_elsewhere`: the job has a worker on another device that plays, or at least has not failed."""
        job, device = self._jobs[failure.job_id], failure.device
        if failure.fault == "device":
            self._put_aside(failure)
            if not other_devices:  # a run must end, rather than wait for its only device
                self._hold_back(failure, now)
            return
        if failure.fault:  # any other device would fail alike
            self._hold_back(failure, now)
            return
        hopeless = failure.strikes >= ERROR_STRIKES and not (job.has_played or fine_elsewhere)
        self._strikes[device] = self._strikes.get(device, 0) + (STRIKE_LIMIT if hopeless else failure.strikes)
        if self._strikes[device] < STRIKE_LIMIT:
            log.warning("the worker on %s failed, and will be replaced: %s", failure.label, failure.reason)
            return
        del self._strikes[device]
        if fine_elsewhere or (other_devices and not (failure.bad_input or job.suspect or job.blame)):
            job.suspect = job.suspect if fine_elsewhere else device
            self._put_aside(failure)
        else:
            if job.suspect:
                self._set_aside.pop(job.suspect, None)
            job.suspect = None
            self._hold_back(failure, now)

    def _put_aside(self, failure: Failure) -> None:
        self._set_aside[failure.device] = SetAside(gpu=failure.device[1], since=time.time(), reason=failure.reason)
        log.error("%s is set aside for %d minutes: %s", failure.label, SET_ASIDE_SECONDS / 60, failure.reason)

    def _hold_back(self, failure: Failure, now: float) -> None:
        job = self._jobs[failure.job_id]
        if now >= job.retry_at:  # all of a job's workers may fail at once
            job.pause = min(2 * job.pause or 15.0, 600.0)
            job.retry_at = now + job.pause
        job.blame = failure

    def plays(self, job_id: int, device: Device, *, for_long: bool) -> None:
        job = self._jobs[job_id]
        job.has_played, job.suspect, job.blame, job.retry_at = True, None, None, 0.0
        self._strikes.pop((device[0], WHOLE_NODE), None)
        if for_long:
            job.pause = 0.0
            self._strikes.pop(device, None)

    def is_spotless(self, device: Device) -> bool:
        return device not in self._strikes and device not in self._set_aside

    def blame(self, job_id: int) -> Failure | None:
        """The failure for which the job itself is held back, until one of its workers plays."""
        return self._jobs[job_id].blame

    def held_back(self, job_id: int, now: float) -> bool:
        return now < self._jobs[job_id].retry_at

    def set_aside(self) -> dict[str, list[SetAside]]:
        """By node id."""
        oldest = time.time() - SET_ASIDE_SECONDS
        self._set_aside = {device: entry for device, entry in self._set_aside.items() if entry.since > oldest}
        by_node = defaultdict(list)
        for (node, _), entry in self._set_aside.items():
            by_node[node].append(entry)
        return dict(by_node)
