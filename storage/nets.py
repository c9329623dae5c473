"""Stores net files by hash, each job's log of announced nets, withdrawals of bad nets, and compiled programs."""

import logging
from collections.abc import Iterator
from functools import partial

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import (
    Count,
    Document,
    Sha256,
    Time,
    last_in_log,
    put_blob,
    sha256_of,
    unwrap_blob,
    wrap_blob,
)
from katafleet.storage.errors import DamagedObject, StoreUnavailable
from katafleet.storage.match_specs import BotNet
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched

log = logging.getLogger(__name__)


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
        return sha256_of(f"{self.sha256} {self.name}".encode())[:8]


class Withdrawal(Document):
    """Records that no job of the store may play the net with this hash."""

    sha256: Sha256
    name: str
    reason: str
    only_in_fp16: bool
    """True if the net fails only in FP16, so that a job with `useFP16 = false` may still play it."""
    time: Time

    def message(self, name: str) -> str:
        """Returns the message for the user. `name` may differ from the name that the net was withdrawn under."""
        return f"the net {name} is withdrawn: {self.reason}. Replace it with another"


def announced_net(store: Store, job_id: int, number: int) -> NetRef:
    return NetRef.read(store, keys.announcement(job_id, number))


def current_net(store: Store, job_id: int, known: NetRef | None = None) -> NetRef | None:
    """Returns the job's latest announcement. With an earlier result as `known`, no change costs one request."""
    return _end_of_log(store, job_id, known)[1]


def _end_of_log(store: Store, job_id: int, known: NetRef | None = None) -> tuple[int, NetRef | None]:
    """Returns the last announcement's number, and the latest announcement that can be read."""
    start = known.number if known else 0
    last = last_in_log(store, partial(keys.announcement, job_id), start)
    return last, next(_readable(store, job_id, range(last, start, -1)), known)


def _readable(store: Store, job_id: int, numbers: range) -> Iterator[NetRef]:
    for number in numbers:
        try:
            yield announced_net(store, job_id, number)
        except DamagedObject as error:
            log.warning("%s", error)


def announced_nets(store: Store, job_id: int) -> list[NetRef]:
    """Returns all the job's readable announcements, oldest first."""
    numbers = range(1, last_in_log(store, partial(keys.announcement, job_id)) + 1)
    read = prefetched(lambda at: list(_readable(store, job_id, range(at, at + 1))), numbers, SMALL_REQUESTS_AT_ONCE)
    return [net for _, nets in read for net in nets]


def earlier_nets(store: Store, job_id: int, later: NetRef) -> Iterator[NetRef]:
    """Yields the other nets that were announced before this one, each once, newest first."""
    seen = {later.sha256}
    for net in _readable(store, job_id, range(later.number - 1, 0, -1)):
        if net.sha256 not in seen:
            seen.add(net.sha256)
            yield net


def repair_announcement(store: Store, job_id: int, net: NetRef) -> bool:
    """Rewrites an announcement if it is missing or damaged. Returns whether it wrote."""
    try:
        announced_net(store, job_id, net.number)
    except DamagedObject:
        store.put(keys.announcement(job_id, net.number), net.to_bytes())
        return True
    return False


def repair_net(store: Store, data: bytes) -> bool:
    """Writes a net file unless an intact copy is already stored. Returns whether it wrote."""
    return put_blob(store, keys.net(sha256_of(data)), data)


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
    sha256, current = sha256_of(data), None
    while True:
        last, current = _end_of_log(store, job_id, current)
        if current and (current.name, current.sha256) == (name, sha256):
            return current
        if as_first and last:
            raise DamagedObject(
                f"{store.url}/{keys.announcement(job_id, last)} was not found or is damaged, so the net in play is "
                "not known. If that lasts, restore it from a backup"
            )
        net = NetRef(
            number=last + 1, name=name, sha256=sha256, announced=clock.now(), rows=rows, device_seconds=device_seconds
        )
        if store.create(keys.announcement(job_id, net.number), net.to_bytes()):
            return net


def withdraw_net(store: Store, net: NetRef | BotNet, reason: str, *, only_in_fp16: bool) -> Withdrawal:
    """Bars a net from every job of the store."""
    withdrawal = Withdrawal(
        sha256=net.sha256, name=net.name, reason=reason, only_in_fp16=only_in_fp16, time=clock.now()
    )
    store.put(keys.withdrawal(net.sha256), withdrawal.to_bytes())
    return withdrawal


def withdrawal_of(store: Store, sha256: str, use_fp16: bool | None) -> Withdrawal | None:
    """Returns the withdrawal that bars a net from a job with this `useFP16`, if any.

    A damaged one is ignored, which only means that the net's fault is found again.
    """
    try:
        withdrawal = Withdrawal.find(store, keys.withdrawal(sha256))
    except DamagedObject:
        return None
    return None if withdrawal and withdrawal.only_in_fp16 and use_fp16 is False else withdrawal


def announce_last_good(store: Store, job_id: int, use_fp16: bool | None) -> NetRef | None:
    """If the job's net is withdrawn, announces the latest one that is not. Returns the job's good net, if any."""
    current = None
    while True:
        last, current = _end_of_log(store, job_id, current)
        if current is None or not withdrawal_of(store, current.sha256, use_fp16):
            return current
        earlier = earlier_nets(store, job_id, current)
        if (good := next((net for net in earlier if not withdrawal_of(store, net.sha256, use_fp16)), None)) is None:
            return None
        again = good.replace(number=last + 1, announced=clock.now())
        if store.create(keys.announcement(job_id, again.number), again.to_bytes()):
            return again


def read_net_file(store: Store, net: NetRef | BotNet) -> bytes:
    """Returns a net's file. Raises `DamagedObject` if it is missing or does not match its hash."""
    key = keys.net(net.sha256)
    data = unwrap_blob(store.get_expected(key), f"{store.url}/{key}")
    if sha256_of(data) != net.sha256:
        raise DamagedObject(f"{store.url}/{key} holds another net")
    return data


class StoredPrograms:
    """The fleet's shared cache of compiled programs. A failure only costs a compilation, so it is only logged."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, key: str) -> bytes | None:
        try:
            data = self._store.get(keys.program(key))
            return None if data is None else unwrap_blob(data, f"{self._store.url}/{keys.program(key)}")
        except (StoreUnavailable, DamagedObject) as error:
            log.warning("compiling instead of using the stored program: %s", error)
            return None

    def put(self, key: str, data: bytes) -> None:
        try:
            self._store.put(keys.program(key), wrap_blob(data))
        except StoreUnavailable as error:
            log.warning("the compiled program was not shared: %s", error)
