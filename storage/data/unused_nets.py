"""Finds the stored nets that no open job can still need."""

from collections.abc import Iterator, Sequence

from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.nets.announcements import announced_nets, bot_nets
from katafleet.storage.nets.withdrawals import withdrawal_of
from katafleet.storage.records.match_specs import OPPONENTS_BACK
from katafleet.storage.records.origins import Selection

KEPT_NETS = 3
"""An open job keeps this many of its newest good nets, to go back to if the one in play is withdrawn."""


def unused_nets(reader: JobReader, selection: Selection, covered: Sequence[JobSnapshot]) -> dict[str, str]:
    """Returns the names, by hash, of the selected nets of the `covered` jobs that no open job needs.

    A net that no job has played yet is never among them, since a job may be about to.
    """
    nets = {
        net.sha256: net.name
        for snapshot in covered
        for net in bot_nets(snapshot.job) or announced_nets(reader.store, snapshot.job.id)
        if selection.takes_net(net.name, net.sha256) and selection.takes_time(net.announced)
    }
    jobs = reader.read_all()  # as late as possible, for jobs that were submitted meanwhile
    if any(it.problem for it in jobs):
        return {}  # nobody can tell what such a job needs
    needed = {sha256 for it in jobs if not it.job.is_over for sha256 in _needed_by(reader, it, jobs)}
    return {sha256: name for sha256, name in nets.items() if sha256 not in needed}


def _needed_by(reader: JobReader, snapshot: JobSnapshot, jobs: Sequence[JobSnapshot]) -> Iterator[str]:
    job = snapshot.job
    yield from (net.sha256 for net in bot_nets(job))
    if job.spec.fixed_net:
        yield job.spec.fixed_net.sha256
    announced = [net.sha256 for net in announced_nets(reader.store, job.id)]
    good = (it for it in dict.fromkeys(reversed(announced)) if not withdrawal_of(reader.store, it, None))
    yield from (sha256 for sha256, _ in zip(good, range(KEPT_NETS), strict=False))
    yield from announced[-1:]
    children = [it.job for it in jobs if it.job.spec.parent == job.id]
    gates = [it for it in children if it.spec.purpose == "gate"]
    ratings = [it for it in children if it.spec.purpose == "rating" and it.state == "finished"]
    # The last gate's winner may not be announced yet, and a rating match plays earlier rated nets.
    yield from (net.sha256 for it in gates[-1:] + ratings[-max(OPPONENTS_BACK) :] for net in bot_nets(it))
    if job.spec.rate and not ratings:
        yield from announced
