"""How fast each back end ran a shape of net on a kind of device, and who is finding that out.

Nothing here is needed for the data to be right. An object that is lost or damaged costs one more timing.
"""

import logging
import time
from typing import TypeVar

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Document, DocumentPart, Time
from katafleet.storage.errors import DamagedObject

log = logging.getLogger(__name__)

CLAIM_SECONDS = 120.0
"""A claim that has not been renewed for this long is that of a worker that is gone."""
_Found = TypeVar("_Found", bound=Document)


class BackendSpeed(DocumentPart):
    """One back end's result."""

    backend: str
    evals_per_s: float = 0.0
    failure: str = ""
    """Why it did not compile, or pass its self-check."""

    def __str__(self) -> str:
        result = f"failed ({self.failure})" if self.failure else f"made {self.evals_per_s:,.0f} evals/s"
        return f"{self.backend} {result}"


class Timing(Document):
    """Every back end's result with one net."""

    device: str
    net: str
    speeds: tuple[BackendSpeed, ...]
    time: Time

    @property
    def fastest(self) -> str | None:
        """None if all failed."""
        best = max(self.speeds, key=lambda speed: speed.evals_per_s, default=None)
        return best.backend if best and not best.failure else None


class _Claim(Document):
    worker: str
    time: Time


class Timings:
    """Those under one key, which stands for all that a speed depends on."""

    def __init__(self, store: Store, key: str, worker: str) -> None:
        self._store, self._key, self._worker = store, key, worker

    def latest(self) -> Timing | None:
        """The last in which a back end worked."""
        return self._find(Timing, "latest")

    def has_tried(self, net_sha256: str) -> bool:
        timing = self._find(Timing, net_sha256)
        return timing is not None and (timing.fastest is None or self.latest() is not None)

    def add(self, net_sha256: str, timing: Timing) -> None:
        """A net that fails everywhere says nothing of the others of its shape."""
        for name in ("latest", net_sha256) if timing.fastest else (net_sha256,):
            self._store.put(keys.timing(self._key, name), timing.to_bytes())

    def claim(self) -> bool:
        """Whether this worker is the one to time. Two that take over a claim at the same moment may both be."""
        key = keys.timing(self._key, "claim")
        if self._store.create(key, self._new_claim()):
            return True
        held = self._find(_Claim, "claim")
        if held and held.worker != self._worker and abs(time.time() - held.time) < CLAIM_SECONDS:
            return False
        self.release()
        return self._store.create(key, self._new_claim())

    def renew(self) -> None:
        self._store.put(keys.timing(self._key, "claim"), self._new_claim())

    def release(self) -> None:
        self._store.delete(keys.timing(self._key, "claim"))

    def _new_claim(self) -> bytes:
        return _Claim(worker=self._worker, time=time.time()).to_bytes()

    def _find(self, kind: type[_Found], name: str) -> _Found | None:
        try:
            return kind.find(self._store, keys.timing(self._key, name))
        except DamagedObject:
            log.warning("%s/%s is damaged, and will be replaced", self._store.url, keys.timing(self._key, name))
            return None
