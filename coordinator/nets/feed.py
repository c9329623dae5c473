"""Takes new nets from a job's model source to its workers: find, validate, store by hash, announce."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple

from katafleet import nn
from katafleet.common.errors import InputError
from katafleet.configs import RANDOM_NET_NAME, parse_config
from katafleet.coordinator.nets.rejections import NetRejections
from katafleet.coordinator.nets.sources import Offer, open_source, public_source, untrained_net_file
from katafleet.coordinator.status import RejectedNet
from katafleet.storage import (
    Job,
    NetRef,
    Progress,
    Store,
    announce_last_good,
    announce_net,
    current_net,
    repair_announcement,
    repair_net,
    withdrawal_of,
)
from katafleet.worker.lane.status import LaneStatus, Rejection

log = logging.getLogger(__name__)

_REPAIR_SECONDS = 30.0
"""Workers report a damaged net until they have read it again, so one net is looked at no more often than this."""
_FROM_THE_STORE = object()
"""In place of a file's stamp: the job plays a net that was announced before."""


class NewNet(NamedTuple):
    """A net file that has been read and checked."""

    name: str
    data: bytes
    sha256: str
    as_first: bool = False
    """It may play only if the job has never had a net."""


Admit = Callable[[NewNet | None], NewNet | None]
"""From the source's newest net, to one that may play now."""


class NetFeed:
    """Finds, checks and announces one job's new nets. One thread at a time may use it."""

    def __init__(self, source: str | None, *, random_if_empty: bool = False) -> None:
        """With no source, the job plays a random net."""
        self._source = source
        self._list_offers: Callable[[], list[Offer]] | None = None
        self._random_if_empty = random_if_empty or source is None
        self._offers: list[Offer] = []
        # A stamp stands for one version of one file.
        self._current: Hashable = None
        self._refused: dict[Hashable, str] = {}
        self._hashes: dict[Hashable, str] = {}
        self._superseded: set[Hashable] = set()
        self._superseded_before: set[Hashable] = set()
        """As it was before the current file came."""
        self._unannounced: NewNet | None = None
        self._announced: NetRef | None = None
        self._rejections = NetRejections()
        self._damaged: deque[Rejection] = deque()
        self._repair_due: dict[str, float] = {}

    @property
    def source(self) -> str | None:
        return self._source

    @property
    def rejected(self) -> tuple[RejectedNet, ...]:
        return self._rejections.latest()

    @property
    def rejections(self) -> int:
        return self._rejections.count

    def look(self) -> None:
        """Take the newest valid net. Raises if there has never been one, unless random play was asked for."""
        self._list_offers = self._list_offers or (open_source(self._source) if self._source else list)
        self._offers = self._list_offers()
        stamps = {offer.stamp for offer in self._offers} | {self._current}
        self._refused = {stamp: reason for stamp, reason in self._refused.items() if stamp in stamps}
        self._hashes = {stamp: sha256 for stamp, sha256 in self._hashes.items() if stamp in stamps}
        self._choose()

    def _choose(self) -> None:
        fresh = []
        for place, offer in enumerate(self._offers):
            # A bad file sends the job back to its last good net, and never to one before that.
            if offer.stamp == self._current or (place and offer.stamp in self._superseded):
                break
            if offer.stamp in self._refused:
                continue
            try:
                data = offer.read()
                nn.parse_net(data, offer.label)
            except InputError as error:
                self._refused[offer.stamp] = str(error)
                self._rejections.add(offer.stamp, offer.name, str(error))
                fresh.append(offer)
            else:
                sha256 = self._hashes[offer.stamp] = hashlib.sha256(data).hexdigest()
                self._current, self._unannounced = offer.stamp, NewNet(offer.name, data, sha256)
                self._rejections.note_taken(sha256, offer.name)
                self._superseded_before = self._superseded
                self._superseded = {older.stamp for older in self._offers[place + 1 :]}
                break
        self._rejections.note_source((it.stamp, self._hashes.get(it.stamp), it.name) for it in self._offers)
        if self._current is None and self._offers:
            raise InputError(self._refused[self._offers[0].stamp])
        if self._current is None and not self._random_if_empty:
            raise InputError(f"there is no net in {public_source(self._source or '')}: add a .bin.gz, .bin or .txt.gz")
        for offer in fresh:
            log.warning("rejected the net %s, so the last good one plays: %s", offer.name, self._refused[offer.stamp])

    def note_worker(self, lane: LaneStatus) -> bool:
        """Count, once each, the nets that a worker does not play. Any thread may. True if there is something new."""
        if (announced := self._announced) and lane.net_announced == announced.announced:
            self._rejections.note_played(announced.sha256)
        is_new = False
        for net in lane.rejections:
            if not net.damaged:
                is_new |= self._rejections.add(net.sha256, net.name, net.reason)
            elif time.monotonic() >= self._repair_due.get(net.sha256, 0.0):
                self._repair_due[net.sha256], is_new = time.monotonic() + _REPAIR_SECONDS, True
                self._damaged.append(net)
        return is_new

    def announce(self, store: Store, job: Job, progress: Progress | None = None, admit: Admit | None = None) -> bool:
        """Hand the workers what `look` took, or else the random net if they have no other. False if nothing is new.

        With a gate, they get only what it admits.
        """
        if self._announced and repair_announcement(store, job.id, self._announced):
            log.warning("the announcement of the net %s was damaged, and is repaired", self._announced.name)
        went_back = self._pass_over_withdrawn(store, job)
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
            log.info("%s plays the net %s (sha256 %s) if it passes the self-check", job.name, name, sha256[:12])
        elif self._current is None:
            playing = current_net(store, job.id) if self._source else None
            playing = self._announced = playing or announce_net(
                store, job.id, RANDOM_NET_NAME, untrained_net_file(job.seed)
            )
            self._current = _FROM_THE_STORE
            self._tell_of_no_net(job, playing.name)
        else:
            return went_back
        return True

    def _pass_over_withdrawn(self, store: Store, job: Job) -> bool:
        """Workers go back to the last good net themselves, but only the source has one for a job that had none."""
        went_back = False
        while (sha256 := self._hashes.get(self._current)) is not None:
            use_fp16 = wants_fp16(job.spec.config_text)
            if (withdrawal := withdrawal_of(store, sha256, use_fp16)) is None:
                break
            last_good = announce_last_good(store, job.id, use_fp16)
            name = next((offer.name for offer in self._offers if offer.stamp == self._current), withdrawal.name)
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
        """Store it again, from the source."""
        readers = [offer.read for offer in self._offers if offer.name == net.name]
        if net.name == RANDOM_NET_NAME:
            readers.append(lambda: untrained_net_file(job.seed))
        for read in readers:
            if hashlib.sha256(data := read()).hexdigest() == net.sha256:
                if repair_net(store, data):
                    log.warning("the stored copy of the net %s was damaged, and is repaired", net.name)
                return
        self._rejections.add(net.sha256, net.name, f"{net.reason}, and the model source no longer has it")

    def _tell_of_no_net(self, job: Job, playing: str) -> None:
        where = f"there is no net in {public_source(self._source)}" if self._source else "no --model was given"
        is_random = playing == RANDOM_NET_NAME
        what = f"a random, untrained net, and files its rows under {playing}/" if is_random else playing
        log.log(logging.WARNING if self._source else logging.INFO, "%s, so %s plays %s", where, job.name, what)


@lru_cache(maxsize=256)
def wants_fp16(config_text: str) -> bool | None:
    return parse_config(config_text).evaluator.wants_fp16
