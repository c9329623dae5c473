"""Stores each back end's speed for a shape of net on a kind of device, and which worker is measuring it.

The data's correctness does not depend on this. An object that is lost or damaged costs one more timing.
"""

import logging
from typing import TypeVar

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Document, DocumentPart, Time
from katafleet.storage.errors import DamagedObject

log = logging.getLogger(__name__)

CLAIM_SECONDS = 120.0
"""A claim that has not been renewed for this long has expired, and another worker may take over the timing."""
_Found = TypeVar("_Found", bound=Document)


class BackendSpeed(DocumentPart):
    """The result of timing one back end."""

    backend: str
    evals_per_s: float = 0.0
    failure: str = ""
    """Why the back end failed to compile or failed its self-check. Empty if it worked."""

    def __str__(self) -> str:
        result = f"failed ({self.failure})" if self.failure else f"made {self.evals_per_s:,.0f} evals/s"
        return f"{self.backend} {result}"


class Timing(Document):
    """The results of timing every back end with one net."""

    device: str
    net: str
    speeds: tuple[BackendSpeed, ...]
    time: Time

    @property
    def fastest(self) -> str | None:
        """The name of the fastest back end, or None if all failed."""
        best = max(self.speeds, key=lambda speed: speed.evals_per_s, default=None)
        return best.backend if best and not best.failure else None


class _Claim(Document):
    worker: str
    time: Time


class Timings:
    """The stored timings under one key. The key covers everything that a speed depends on."""

    def __init__(self, store: Store, key: str, worker: str) -> None:
        self._store, self._key, self._worker = store, key, worker

    def latest(self) -> Timing | None:
        """Returns the latest timing in which at least one back end worked."""
        return self._find(Timing, "latest")

    def has_tried(self, net_sha256: str) -> bool:
        """True if this net has been timed already, unless a successful result has since been lost."""
        timing = self._find(Timing, net_sha256)
        return timing is not None and (timing.fastest is None or self.latest() is not None)

    def add(self, net_sha256: str, timing: Timing) -> None:
        """Stores a net's timing. It becomes the latest only if a back end worked, since the net itself may be bad."""
        for name in ("latest", net_sha256) if timing.fastest else (net_sha256,):
            self._store.put(keys.timing(self._key, name), timing.to_bytes())

    def claim(self) -> bool:
        """Tries to claim the timing for this worker. Two that take over an expired claim at once may both succeed."""
        key = keys.timing(self._key, "claim")
        if self._store.create(key, self._new_claim()):
            return True
        held = self._find(_Claim, "claim")
        if held and held.worker != self._worker and abs(clock.now() - held.time) < CLAIM_SECONDS:
            return False
        self.release()
        return self._store.create(key, self._new_claim())

    def renew(self) -> None:
        self._store.put(keys.timing(self._key, "claim"), self._new_claim())

    def release(self) -> None:
        self._store.delete(keys.timing(self._key, "claim"))

    def _new_claim(self) -> bytes:
        return _Claim(worker=self._worker, time=clock.now()).to_bytes()

    def _find(self, kind: type[_Found], name: str) -> _Found | None:
        try:
            return kind.find(self._store, keys.timing(self._key, name))
        except DamagedObject:
            log.warning("%s/%s is damaged, and will be replaced", self._store.url, keys.timing(self._key, name))
            return None
