"""Attributes worker failures to a device or to a job. A device is quarantined, and a job backs off."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from katafleet.common import clock
from katafleet.coordinator.cluster import QUARANTINE_SECONDS, Fault
from katafleet.coordinator.events import about
from katafleet.coordinator.status import QuarantinedDevice

log = logging.getLogger(__name__)

STRIKE_LIMIT = 30
ERROR_STRIKES = 10
DEATH_STRIKES = 3
"""Fewer than for an error, since a process that dies without one was usually killed from outside."""
WHOLE_NODE = "all"
"""The device name for a worker that failed before it reported its device."""

Device = tuple[str, str]
"""A node id and a GPU on that node."""


@dataclass(frozen=True)
class Failure:
    """A worker's failure, with what is known of its cause."""

    job_id: int
    device: Device
    label: str
    """The device's name in log messages."""
    reason: str
    strikes: int
    bad_input: bool = False
    fault: Fault | None = None
    node_name: str = ""


@dataclass
class _JobHealth:
    """One job's failure history and backoff state."""

    has_played: bool = False
    suspect: Device | None = None
    """A device that was quarantined on this job's failures alone, with no sign that the job works elsewhere."""
    blame: Failure | None = None
    pause: float = 0.0
    retry_at: float = 0.0


class Health:
    """Counts strikes against devices, quarantines failing devices, and makes failing jobs back off."""

    def __init__(self) -> None:
        self._strikes: dict[Device, int] = {}
        self._quarantined: dict[Device, QuarantinedDevice] = {}
        self._jobs: defaultdict[int, _JobHealth] = defaultdict(_JobHealth)

    def failed(self, failure: Failure, now: float, *, fine_elsewhere: bool, other_devices: bool) -> None:
        """Record a failure, and quarantine its device or back off its job if the evidence is enough.

        `fine_elsewhere` means that the job has another worker that plays, or whose device has no strikes.
        `other_devices` means that the fleet has more than one usable device.
        """
        job, device = self._jobs[failure.job_id], failure.device
        if failure.fault == "device":
            self._quarantine(failure)
            if not other_devices:  # a run must fail, rather than wait for its only device
                self._back_off(failure, now)
            return
        if failure.fault:  # a net or store fault would recur on any other device
            self._back_off(failure, now)
            return
        never_worked = failure.strikes >= ERROR_STRIKES and not (job.has_played or fine_elsewhere)
        self._strikes[device] = self._strikes.get(device, 0) + (STRIKE_LIMIT if never_worked else failure.strikes)
        if self._strikes[device] < STRIKE_LIMIT:
            text = f"the worker on {failure.label} failed, and will be replaced: {failure.reason}"
            log.warning("%s", text, extra=about("failure", failure.node_name))
            return
        del self._strikes[device]
        if fine_elsewhere or (other_devices and not (failure.bad_input or job.suspect or job.blame)):
            job.suspect = job.suspect if fine_elsewhere else device
            self._quarantine(failure)
        else:
            if job.suspect:
                self._quarantined.pop(job.suspect, None)
            job.suspect = None
            self._back_off(failure, now)

    def _quarantine(self, failure: Failure) -> None:
        self._quarantined[failure.device] = QuarantinedDevice(
            gpu=failure.device[1], since=clock.now(), reason=failure.reason
        )
        text = f"{failure.label} is set aside for {QUARANTINE_SECONDS / 60:.0f} minutes: {failure.reason}"
        log.error("%s", text, extra=about("failure", failure.node_name))

    def _back_off(self, failure: Failure, now: float) -> None:
        job = self._jobs[failure.job_id]
        if now >= job.retry_at:  # all of a job's workers may fail at once, which should double the pause only once
            job.pause = min(2 * job.pause or 15.0, 600.0)
            job.retry_at = now + job.pause
        job.blame = failure

    def plays(self, job_id: int, device: Device, *, for_long: bool) -> None:
        """Record that the job plays on the device, which ends its backoff. `for_long` also clears the strikes."""
        job = self._jobs[job_id]
        job.has_played, job.suspect, job.blame, job.retry_at = True, None, None, 0.0
        self._strikes.pop((device[0], WHOLE_NODE), None)
        if for_long:
            job.pause = 0.0
            self._strikes.pop(device, None)

    def has_clean_record(self, device: Device) -> bool:
        return device not in self._strikes and device not in self._quarantined

    def blame(self, job_id: int) -> Failure | None:
        """Return the failure that is attributed to the job itself. It is cleared when one of its workers plays."""
        return self._jobs[job_id].blame

    def is_backing_off(self, job_id: int, now: float) -> bool:
        return now < self._jobs[job_id].retry_at

    def quarantined(self) -> dict[str, list[QuarantinedDevice]]:
        """Return the quarantined devices by node id, after releasing those whose time is up."""
        oldest = clock.now() - QUARANTINE_SECONDS
        self._quarantined = {device: entry for device, entry in self._quarantined.items() if entry.since > oldest}
        by_node = defaultdict(list)
        for (node, _), entry in self._quarantined.items():
            by_node[node].append(entry)
        return dict(by_node)
