"""Finds the stored nets that no open job can still need."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from katafleet.storage.base import Store
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.nets.announcements import announced_nets, bot_nets, earlier_nets
from katafleet.storage.nets.files import NamedNet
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
    return {sha256: nets[sha256] for sha256 in unneeded(reader, nets)}


def unneeded(reader: JobReader, hashes: Iterable[str]) -> list[str]:
    """Returns those of the nets' hashes that no open job needs."""
    jobs = reader.read_all()  # as late as possible, for jobs that were submitted meanwhile
    if any(it.problem for it in jobs):
        return []  # nobody can tell what such a job needs
    needed = {net.sha256 for it in jobs if not it.job.is_over for net in _needed_by(reader.store, it, jobs) if net}
    return [sha256 for sha256 in hashes if sha256 not in needed]


def _needed_by(store: Store, snapshot: JobSnapshot, jobs: Sequence[JobSnapshot]) -> Iterator[NamedNet | None]:
    job, rate, newest = snapshot.job, snapshot.job.spec.rate, snapshot.net
    yield from bot_nets(job)
    yield from (newest, job.spec.fixed_net, job.spec.anchor)
    yield snapshot.trainer.net if snapshot.trainer else None
    children = [it.job for it in jobs if it.job.spec.parent == job.id]
    gates = [it for it in children if it.spec.purpose == "gate"]
    ratings = [it for it in children if it.spec.purpose == "rating" and it.state == "finished"]
    # The last gate's winner may not be announced yet, and a rating match plays earlier rated nets.
    yield from (net for it in gates[-1:] + ratings[-max(OPPONENTS_BACK) :] for net in bot_nets(it))
    if newest and not job.spec.match:
        announced = chain([newest], earlier_nets(store, job.id, newest))
        good = (net for net in announced if not withdrawal_of(store, net.sha256, None))
        yield from islice(good, None if rate and not ratings else KEPT_NETS)
