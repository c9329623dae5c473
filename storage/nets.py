"""Nets by hash, the log that says which one a job plays, and compiled programs."""

import logging
import time
from functools import partial

from storage import keys
from storage.base import Store
from storage.documents import Count, Document, Sha256, Time, last_in_log, sha256_of, unwrap_blob, wrap_blob
from storage.errors import DamagedObject, StoreUnavailable

log = logging.getLogger(__name__)


class NetRef(Document):
    """One announcement: from now on the job plays this net."""

    number: Count
    """Counts a job's announcements from 1."""
    name: str
    """Names the folder of the games that it plays."""
    sha256: Sha256
    announced: Time

    @property
    def tag(self) -> str:
        """Short, and the same if the net is announced again."""
        return sha256_of(f"{self.sha256} {self.name}".encode())[:8]


def announced_net(store: Store, job_id: int, number: int) -> NetRef:
    return NetRef.read(store, keys.announcement(job_id, number))


def current_net(store: Store, job_id: int, known: NetRef | None = None) -> NetRef | None:
    """The job's latest announcement. Given an earlier answer as `known`, it costs one request if nothing is new."""
    start = known.number if known else 0
    last = last_in_log(store, partial(keys.announcement, job_id), start)
    return known if last == start else announced_net(store, job_id, last)


def announce_net(store: Store, job_id: int, name: str, data: bytes) -> NetRef:
    """Store a net file that the caller has validated, and have the job's workers switch to it."""
    sha256 = sha256_of(data)
    blob = wrap_blob(data)
    if store.get(keys.net(sha256)) != blob:
        store.put(keys.net(sha256), blob)
    current = None
    while True:
        current = current_net(store, job_id, current)
        if current and (current.name, current.sha256) == (name, sha256):
            return current
        net = NetRef(number=current.number + 1 if current else 1, name=name, sha256=sha256, announced=time.time())
        if store.create(keys.announcement(job_id, net.number), net.to_bytes()):
            return net


def read_net_file(store: Store, net: NetRef) -> bytes:
    key = keys.net(net.sha256)
    data = unwrap_blob(store.get(key), f"{store.url}/{key}")
    if sha256_of(data) != net.sha256:
        raise DamagedObject(f"{store.url}/{key} holds another net")
    return data


class StoredPrograms:
    """Compiled programs that a fleet shares. A failure only costs a compilation, so it is logged and not raised."""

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
