"""The streams on which batches run, each with its own loaded programs. Nets of one shape share them.

Loading a program waits for the whole device once for each of its constants, and so does freeing its memory. So a new
net that finds its programs loaded waits for the device only when its own three blocks of memory are freed.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from katafleet.nn.migraphx_backend.hip import Hip
from katafleet.nn.migraphx_backend.library import Handle, Migraphx
from katafleet.nn.migraphx_backend.program import Program, Shape
from katafleet.nn.migraphx_backend.queueing import ProgramQueue

BucketAndFrame: TypeAlias = tuple[int, int]
"""What one program is compiled for."""

MAX_STREAMS = 4
"""HIP has this many hardware queues by default. More streams would only take turns on them."""
_MAX_LOADING_THREADS = 32


@dataclass(frozen=True)
class Stream:
    """A HIP stream and its programs. Each program owns scratch memory, so it may be queued only on this stream."""

    handle: Handle
    programs: Mapping[BucketAndFrame, Program]
    shapes: Mapping[BucketAndFrame, Mapping[str, Shape]]
    """Those of each program's parameters."""
    queue: ProgramQueue


def open_streams(
    migraphx: Migraphx, hip: Hip, files: Mapping[BucketAndFrame, Path], count: int, cleanup: ExitStack
) -> list[Stream]:
    """Create `count` streams, each with its own copy of every program. `cleanup` frees all, even if this raises."""
    # The programs load in parallel, so that their waits for the device overlap.
    with ThreadPoolExecutor(min(count * len(files), _MAX_LOADING_THREADS), "migraphx-load") as pool:
        loads = [{key: pool.submit(Program.load, migraphx, path) for key, path in files.items()} for _ in range(count)]
    for load in (load for each in loads for load in each.values() if not load.exception()):
        cleanup.callback(load.result().close)

    streams = []
    for each in loads:
        programs = {key: load.result() for key, load in each.items()}
        shapes = {key: program.parameters() for key, program in programs.items()}
        handle = hip.stream(cleanup)
        streams.append(Stream(handle, programs, shapes, ProgramQueue(migraphx, handle)))
    return streams


@dataclass
class _Shared:
    streams: list[Stream]
    cleanup: ExitStack
    users: int = 1


class StreamPool:
    """Shares sets of streams between nets, and frees a set when its last net closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shared: dict[Hashable, _Shared] = {}

    @property
    def in_use(self) -> bool:
        return bool(self._shared)

    def borrow(self, key: Hashable, make: Callable[[ExitStack], list[Stream]], until: ExitStack) -> list[Stream]:
        """Return the streams for `key`, created by `make` if necessary, and hold them until `until` closes.

        `make` may compile for minutes, so it runs without the lock, and other nets can close meanwhile.
        """
        with self._lock:
            if shared := self._shared.get(key):
                shared.users += 1
        if shared is None:
            with ExitStack() as cleanup:
                shared = _Shared(make(cleanup), cleanup.pop_all())
            with self._lock:
                self._shared.setdefault(key, shared)
        until.callback(self._release, key, shared)
        return shared.streams

    def _release(self, key: Hashable, shared: _Shared) -> None:
        with self._lock:
            shared.users -= 1
            if shared.users:
                return
            if self._shared.get(key) is shared:
                del self._shared[key]
        shared.cleanup.close()
