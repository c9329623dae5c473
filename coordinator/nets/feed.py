"""Delivers new nets from a job's model source to its workers: finds, validates, stores and announces them."""

import hashlib
import logging
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from katafleet import nn
from katafleet.common import clock
from katafleet.common.addresses import public_address
from katafleet.common.errors import InputError
from katafleet.configs import RANDOM_NET_NAME
from katafleet.coordinator.events import about
from katafleet.coordinator.nets.rejections import NetRejections
from katafleet.coordinator.nets.sources import SourceFile, open_source, untrained_net_file
from katafleet.coordinator.status import RejectedNet
from katafleet.storage import (
    BotNet,
    Job,
    JobSpec,
    NetRef,
    Progress,
    Store,
    announce_last_good,
    announce_net,
    current_net,
    read_net_file,
    repair_announcement,
    repair_net,
    withdrawal_of,
)
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.records.trainer import read_trainer
from katafleet.worker.lane.status import LaneStatus, Rejection

log = logging.getLogger(__name__)

_REPAIR_SECONDS = 30.0
"""The minimum time between repairs of one net, since workers keep reporting it as damaged until they reread it."""
_FROM_THE_STORE = object()
"""Used in place of a file's fingerprint when the job plays a net that was announced earlier."""


class NewNet(NamedTuple):
    """A net file that has been read and checked."""

    name: str
    data: bytes
    sha256: str
    as_first: bool = False
    """If true, the net is announced only if the job has never had one."""


Admit = Callable[[NewNet | None], NewNet | None]
"""A gate: it takes the source's newest unannounced net, and returns a net that may play now, or None."""


class NetFeed:
    """Finds, checks and announces one job's new nets. One thread at a time may use it."""

    def __init__(self, source: str | None, *, random_if_empty: bool = False) -> None:
        """With no source, the job plays a random net.

        With `random_if_empty`, it also does while the source is empty.
        """
        self._source = source
        self._fixed_net: BotNet | None = None
        self._list_files: Callable[[], list[SourceFile]] | None = None
        self._random_if_empty = random_if_empty or source is None
        self._files: list[SourceFile] = []
        # These are keyed by fingerprint, which identifies one version of one file.
        self._current: Hashable = None
        self._refused: dict[Hashable, str] = {}
        self._hashes: dict[Hashable, str] = {}
        self._superseded: set[Hashable] = set()
        self._superseded_before: set[Hashable] = set()
        """The value of `_superseded` before the current file was chosen, restored if that net is withdrawn."""
        self._unannounced: NewNet | None = None
        self._announced: NetRef | None = None
        self._rejections = NetRejections()
        self._damaged: deque[Rejection] = deque()
        self._repair_due: dict[str, float] = {}

    @classmethod
    def of(cls, store: Store, job: Job) -> "NetFeed":
        """Return the feed of a job's model source. The store itself has a trainer's nets, and that of a signed URL."""
        spec = job.spec

        def stored_files() -> list[SourceFile]:
            record = read_trainer(store, job) if spec.has_trainer else None
            net = record.net if record else spec.fixed_net
            return [SourceFile(net.name, net.name, net, partial(read_net_file, store, net))] if net else []

        feed = cls(spec.model, random_if_empty=spec.has_trainer)
        if spec.fixed_net or spec.has_trainer:
            feed._fixed_net, feed._list_files = spec.fixed_net, stored_files
        return feed

    def is_for(self, spec: JobSpec) -> bool:
        """True if a job with this spec takes its nets from here. Only the feed of `run` knows a URL's signature."""
        sources = (self._source, self._source and public_address(self._source))
        return spec.model in sources and spec.fixed_net == self._fixed_net

    @property
    def newest(self) -> NewNet | None:
        """The net that `poll` chose, until it is announced."""
        return self._unannounced

    @property
    def rejected(self) -> tuple[RejectedNet, ...]:
        return self._rejections.latest()

    @property
    def rejections(self) -> int:
        return self._rejections.count

    def poll(self) -> None:
        """List the source and choose its newest valid net.

        Raises if there has never been a valid net, unless the source is empty and a random net is allowed.
        """
        self._list_files = self._list_files or (open_source(self._source) if self._source else list)
        self._files = self._list_files()
        fingerprints = {file.fingerprint for file in self._files} | {self._current}
        self._refused = {
            fingerprint: reason for fingerprint, reason in self._refused.items() if fingerprint in fingerprints
        }
        self._hashes = {
            fingerprint: sha256 for fingerprint, sha256 in self._hashes.items() if fingerprint in fingerprints
        }
        self._choose()

    def _choose(self) -> None:
        fresh = []
        for place, file in enumerate(self._files):
            # If the newest file is bad, fall back as far as the last good net, and never to an older one.
            if file.fingerprint == self._current or (place and file.fingerprint in self._superseded):
                break
            if file.fingerprint in self._refused:
                continue
            try:
                data = file.read()
                nn.parse_net(data, file.label)
            except InputError as error:
                self._refused[file.fingerprint] = str(error)
                self._rejections.add(file.fingerprint, file.name, str(error))
                fresh.append(file)
            else:
                sha256 = self._hashes[file.fingerprint] = hashlib.sha256(data).hexdigest()
                self._current, self._unannounced = file.fingerprint, NewNet(file.name, data, sha256)
                self._rejections.note_taken(sha256, file.name)
                self._superseded_before = self._superseded
                self._superseded = {older.fingerprint for older in self._files[place + 1 :]}
                break
        self._rejections.note_source((it.fingerprint, self._hashes.get(it.fingerprint), it.name) for it in self._files)
        if self._current is None and self._files:
            raise InputError(self._refused[self._files[0].fingerprint])
        if self._current is None and not self._random_if_empty:
            raise InputError(f"there is no net in {public_address(self._source or '')}: add a .bin.gz, .bin or .txt.gz")
        for file in fresh:
            log.warning(
                "rejected the net %s, so the last good one plays: %s", file.name, self._refused[file.fingerprint]
            )

    def note_worker(self, lane: LaneStatus) -> bool:
        """Record the nets that a worker rejected or found damaged.

        Returns True if any is new. Any thread may call it.
        """
        if (announced := self._announced) and lane.net_announced == announced.announced:
            self._rejections.note_played(announced.sha256)
        is_new = False
        for net in lane.rejections:
            if not net.damaged:
                is_new |= self._rejections.add(net.sha256, net.name, net.reason)
            elif clock.monotonic() >= self._repair_due.get(net.sha256, 0.0):
                self._repair_due[net.sha256], is_new = clock.monotonic() + _REPAIR_SECONDS, True
                self._damaged.append(net)
        return is_new

    def announce(self, store: Store, job: Job, progress: Progress | None = None, admit: Admit | None = None) -> bool:
        """Announce the net that `poll` chose, or the random net if the job has no other.

        Returns False if nothing changed.

        If `admit` is given, only a net that it returns is announced. Damaged nets and announcements are repaired too.
        """
        if self._announced and repair_announcement(store, job.id, self._announced):
            log.warning("the announcement of the net %s was damaged, and is repaired", self._announced.name)
        went_back = self._skip_withdrawn(store, job)
        while self._damaged:
            self._repair(store, job, self._damaged.popleft())
        if admitted := admit(self._unannounced) if admit else self._unannounced:
            name, data, sha256, as_first = admitted
            rows, seconds = (progress.rows, progress.device_seconds) if progress else (None, None)
            self._announced = announce_net(
                store, job.id, name, data, rows=rows, device_seconds=seconds, as_first=as_first
            )
            if self._unannounced and self._unannounced.sha256 == sha256:
                self._unannounced = None
            text = f"{job.name} plays the net {name} (sha256 {sha256[:12]}) if it passes the self-check"
            log.info("%s", text, extra=about("net", time=self._announced.announced))
        elif self._current is None:
            playing = current_net(store, job.id) if self._source else None
            playing = self._announced = playing or announce_net(
                store, job.id, RANDOM_NET_NAME, untrained_net_file(job.seed)
            )
            self._current = _FROM_THE_STORE
            self._log_no_net(job, playing.name)
        else:
            return went_back
        return True

    def _skip_withdrawn(self, store: Store, job: Job) -> bool:
        """If the chosen net has been withdrawn, fall back to another. Returns True if it had been.

        Workers return to the last good net by themselves, but if the job never had one, only the source can supply it.
        """
        went_back = False
        while (sha256 := self._hashes.get(self._current)) is not None:
            use_fp16 = wants_fp16(job.spec.config_text)
            if (withdrawal := withdrawal_of(store, sha256, use_fp16)) is None:
                break
            last_good = announce_last_good(store, job.id, use_fp16)
            name = next((file.name for file in self._files if file.fingerprint == self._current), withdrawal.name)
            self._refused[self._current] = reason = withdrawal.message(name)
            if self._rejections.add(sha256, name, reason):
                log.warning("%s", reason)
            self._current, self._unannounced, went_back = _FROM_THE_STORE, None, True
            self._superseded = self._superseded_before
            if last_good is None:
                self._current, self._superseded = None, set()
            self._choose()
        return went_back

    def _repair(self, store: Store, job: Job, net: Rejection) -> None:
        """Rewrite a damaged stored net from the model source, or record a rejection if the source no longer has it."""
        readers = [file.read for file in self._files if file.name == net.name]
        if net.name == RANDOM_NET_NAME:
            readers.append(lambda: untrained_net_file(job.seed))
        for read in readers:
            if hashlib.sha256(data := read()).hexdigest() == net.sha256:
                if repair_net(store, data):
                    log.warning("the stored copy of the net %s was damaged, and is repaired", net.name)
                return
        self._rejections.add(net.sha256, net.name, f"{net.reason}, and the model source no longer has it")

    def _log_no_net(self, job: Job, playing: str) -> None:
        where = f"there is no net in {public_address(self._source)}" if self._source else "no --model was given"
        where = "its trainer has made no net yet" if job.spec.has_trainer else where
        is_random, is_expected = playing == RANDOM_NET_NAME, job.spec.has_trainer or not self._source
        what = f"a random, untrained net, and files its rows under {playing}/" if is_random else playing
        log.log(logging.INFO if is_expected else logging.WARNING, "%s, so %s plays %s", where, job.name, what)


def wants_fp16(config_text: str) -> bool | None:
    return config_of(config_text).evaluator.wants_fp16
