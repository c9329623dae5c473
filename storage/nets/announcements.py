"""Each job's log of announcements, whose last entry names the net that the job plays."""

from collections.abc import Iterator
from functools import partial

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, Sha256, Time, sha256_of
from katafleet.storage.errors import DamagedObject
from katafleet.storage.log import Log
from katafleet.storage.nets.files import repair_net
from katafleet.storage.nets.withdrawals import withdrawal_of
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.records.origins import net_tag


class NetRef(Document):
    """One announcement: from now on the job plays this net."""

    number: Count
    """The announcement's position in the job's log, from 1."""
    name: str
    """The net's name, which is also that of the folder for its games."""
    sha256: Sha256
    announced: Time
    rows: Count | None = None
    device_seconds: float | None = None
    """`rows` and `device_seconds` are the job's totals when the net arrived."""

    @property
    def tag(self) -> str:
        """A short hash of the net and its name, which stays the same if the net is announced again."""
        return net_tag(self.name, self.sha256)


def announcements(store: Store, job_id: int) -> Log[NetRef]:
    return Log(store, NetRef, partial(keys.announcement, job_id))


def current_net(store: Store, job_id: int, known: NetRef | None = None) -> NetRef | None:
    """Returns the job's latest intact announcement. With an earlier result as `known`, no change costs one request."""
    log, start = announcements(store, job_id), known.number if known else 0
    return next(log.intact(range(log.end(start), start, -1)), known)


def bot_nets(job: Job) -> list[NetRef]:
    """Returns each bot's net, numbered as if they had been announced in turn. The list is empty for selfplay."""
    nets = job.spec.match.nets if job.spec.match else ()
    return [
        NetRef(number=bot + 1, name=it.name, sha256=it.sha256, announced=job.created) for bot, it in enumerate(nets)
    ]


def net_to_play(store: Store, job: Job, known: NetRef | None = None) -> NetRef | None:
    """Returns `current_net` for selfplay, and the last bot's net for a match. In a gate that is the candidate."""
    return (known or bot_nets(job)[-1]) if job.spec.match else current_net(store, job.id, known)


def announced_nets(store: Store, job_id: int) -> list[NetRef]:
    """Returns all the job's intact announcements, oldest first."""
    log = announcements(store, job_id)
    read = prefetched(lambda number: list(log.intact([number])), range(1, log.end() + 1), SMALL_REQUESTS_AT_ONCE)
    return [net for _, nets in read for net in nets]


def earlier_nets(store: Store, job_id: int, later: NetRef) -> Iterator[NetRef]:
    """Yields the other nets that were announced before this one, each once, newest first."""
    seen = {later.sha256}
    for net in announcements(store, job_id).intact(range(later.number - 1, 0, -1)):
        if net.sha256 not in seen:
            seen.add(net.sha256)
            yield net


def repair_announcement(store: Store, job_id: int, net: NetRef) -> bool:
    """Rewrites an announcement if it is missing or damaged. Returns whether it wrote."""
    log = announcements(store, job_id)
    try:
        log.read(net.number)
    except DamagedObject:
        log.put(net.number, net)
        return True
    return False


def announce_net(
    store: Store,
    job_id: int,
    name: str,
    data: bytes,
    *,
    rows: int | None = None,
    device_seconds: float | None = None,
    as_first: bool = False,
) -> NetRef:
    """Stores a net file that the caller has validated, and announces it so that the job's workers switch to it.

    With `as_first`, it raises `DamagedObject` if the job has already had another net. The create-only write makes that
    check safe against a false "not found".
    """
    repair_net(store, data)
    log, sha256 = announcements(store, job_id), sha256_of(data)
    current: NetRef | None = None

    def following(last: int) -> NetRef | None:
        nonlocal current
        current = next(log.intact(range(last, 0, -1)), None)
        if current and (current.name, current.sha256) == (name, sha256):
            return None
        if as_first and last:
            raise DamagedObject(
                f"{store.url}/{log.key(last)} was not found or is damaged, so the net in play is not known. "
                "If that lasts, restore it from a backup"
            )
        return NetRef(
            number=last + 1, name=name, sha256=sha256, announced=clock.now(), rows=rows, device_seconds=device_seconds
        )

    announced = log.update(following) or current
    assert announced is not None
    return announced


def announce_last_good(store: Store, job_id: int, use_fp16: bool | None) -> NetRef | None:
    """If the job's net is withdrawn, announces the latest one that is not. Returns the job's good net, if any."""
    log = announcements(store, job_id)
    good: NetRef | None = None

    def following(last: int) -> NetRef | None:
        nonlocal good
        for withdrawn, net in enumerate(log.intact(range(last, 0, -1))):
            if not withdrawal_of(store, net.sha256, use_fp16):
                good = net
                return net.replace(number=last + 1, announced=clock.now()) if withdrawn else None
        good = None
        return None

    return log.update(following) or good
