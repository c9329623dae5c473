"""Notices when a GPU's count of uncorrectable ECC errors rises.

The last count is kept in the node's cache folder, so that it outlasts workers and coordinators.
"""

import hashlib
import math
import socket
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.common.frozen import Frozen
from katafleet.common.paths import cache_dir
from katafleet.coordinator.cluster import QUARANTINE_SECONDS
from katafleet.nn.files import write_atomically
from katafleet.nn.machine.devices import Gpu

_FILE_ERRORS = OSError, KatafleetError, ValidationError
"""Without its file, the record still notices a rise during this worker's life."""


class _Count(Frozen):
    errors: int
    rose_at: float = 0.0


class EccRecord:
    """One GPU's count of uncorrectable errors, as one worker follows it."""

    def __init__(self, gpu: Gpu) -> None:
        self.problem = ""
        """Why the GPU must not play, or empty. Once it is set, it stays."""
        # Nodes may share the folder, and some AMD GPUs have no UUID.
        self._name = hashlib.sha256(f"{socket.gethostname()} {gpu.pci_address} {gpu.uuid}".encode()).hexdigest()[:16]
        self._last: _Count | None = None

    def note(self, errors: int) -> None:
        """Take in the driver's count. The first that is ever seen is no rise, since its errors may be years old."""
        last = self._last or self._load()
        if last and errors == last.errors:
            count = last
        else:  # a count that has fallen was reset with the driver, so any errors that it shows are new
            count = _Count(errors=errors, rose_at=clock.now() if last and errors else 0.0)
        self._last = count
        if not self.problem and (left := count.rose_at + QUARANTINE_SECONDS - clock.now()) > 0:
            self.problem = (
                f"the GPU's count of uncorrectable ECC errors has risen to {errors:,}. Nothing that it played since "
                f"its last good check was kept. Reset or replace it, or let it rest for {math.ceil(left / 60)} min"
            )
        if count is not last:
            with suppress(*_FILE_ERRORS):
                write_atomically(self._path(), count.model_dump_json().encode())

    def _path(self) -> Path:
        return cache_dir("ecc") / f"{self._name}.json"

    def _load(self) -> _Count | None:
        with suppress(*_FILE_ERRORS):
            return _Count.model_validate_json(self._path().read_bytes())
        return None
