"""A selfplay job's children: its gates and rating matches."""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass

from katafleet.storage import BotNet, Jobs, JobSnapshot, JobSpec, NameTaken, Store, reconcile, repair_net
from katafleet.storage.records.match_specs import Purpose

log = logging.getLogger(__name__)


def nets_of(child: JobSnapshot) -> tuple[BotNet, ...]:
    assert child.job.spec.match is not None
    return child.job.spec.match.nets


@dataclass(frozen=True)
class Children:
    """One selfplay job's children at one instant.

    Every decision about gating and rating is derived from these stored jobs, so a restart loses nothing.
    """

    store: Store
    all: Sequence[JobSnapshot]
    """The children, oldest first."""
    blocked: Container[int] = ()
    """The ids of those that no device can play."""

    def of(self, purpose: Purpose) -> list[JobSnapshot]:
        return [it for it in self.all if it.job.spec.purpose == purpose]

    def is_busy(self, purpose: Purpose, newest_sha256: str | None) -> bool:
        """Return whether the latest child of this purpose is open and readable.

        If that child cannot be played and there is a newer net, it is also cancelled.
        """
        *_, last = None, *self.of(purpose)
        if last is None or last.job.is_over or last.problem:
            return False
        if last.job.id in self.blocked and newest_sha256 not in (None, *(net.sha256 for net in nets_of(last))):
            log.warning("%s cannot be played, and is cancelled in favour of a newer net", last.job.name)
            reconcile(self.store, last.job.id, "cancelled")
        return True

    def submit(self, spec: JobSpec, *net_files: bytes) -> bool:
        """Store the nets and add a child. Returns False if it has been added since this instant."""
        for data in net_files:
            repair_net(self.store, data)
        jobs = Jobs(self.store)
        try:
            jobs.submit(spec)
        except NameTaken:
            if jobs.find(spec.name or "").spec.parent != spec.parent:
                raise
            return False
        return True
