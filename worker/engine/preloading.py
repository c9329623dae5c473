"""Loads the engine's Numba kernels in the background, while a back end compiles the net.

Numba compiles one kernel at a time in a process, and holds the GIL for most of it. So on a first run, child processes
compile the kernels into the cache, side by side with each other and with the net.
"""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from katafleet.common.children import exit_with_parent, python_command
from katafleet.configs import load_config
from katafleet.nn import Evaluator, random_net
from katafleet.nn.backend import BackendSpec, host_buffers
from katafleet.nn.precision import Precision
from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.go import MIN_SIDE, PASS, Position, Rules
from katafleet.worker.jit import announce_compiling
from katafleet.worker.search.forest import Forest


class _StubSlot:
    def __init__(self) -> None:
        self.inputs, self.outputs = host_buffers(1, MIN_SIDE)

    def launch(self, bucket: int, frame: int) -> None:
        """Do nothing, so the outputs stay zero."""

    def wait(self) -> float:
        return 0.0


@dataclass
class _StubBackend:
    slots: list[_StubSlot]

    def close(self) -> None:
        self.slots.clear()


def _idle_dispatcher() -> Dispatcher:
    forest = Forest(load_config("quick"), games=1, frame=MIN_SIDE, max_visits=1, cache_entries=0)
    return Dispatcher(forest, slots=1, max_batch=1)


def _load_search_kernels() -> None:
    _idle_dispatcher().search_here()


def _load_batch_kernels() -> None:
    dispatcher, settings = _idle_dispatcher(), load_config("quick").evaluator
    spec = BackendSpec(random_net("tiny"), MIN_SIDE, True, (1,), 1, False, Precision.FP32, settings)
    net = dispatcher.add_net(Evaluator(_StubBackend([_StubSlot()]), spec, ()))
    net.run(0, False)
    net.evals_and_batches()
    net.take_sample()
    with Path(os.devnull).open("rb") as ended:
        dispatcher.serve(ended.fileno(), ended.fileno())
        dispatcher.stop()


def load_game_kernels() -> None:
    """Load the kernels that a game and its rows need."""
    position = Position(MIN_SIDE, MIN_SIDE, Rules(), 0)
    position.play(PASS)
    position.boards_along([])
    position.legal_mask()
    position.features(MIN_SIDE)
    position.white_draw_adjustment(0.5)
    position.end_if_all_pass_alive()
    position.count()


_PARTS = {"games": load_game_kernels, "searches": _load_search_kernels, "batches": _load_batch_kernels}
_started = threading.Lock()


def child_main(part: str) -> None:
    exit_with_parent()
    _PARTS[part]()


def _load_all(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.wait()
        child.communicate()
    # Any error comes again on the thread that needs the kernel, which compiles whatever is not in the cache by then.
    with contextlib.suppress(Exception):
        for load in _PARTS.values():
            load()


def preload_kernels() -> Callable[[], None]:
    """Load the kernels on another thread, once per process. The result waits for them, if they must be compiled."""
    if not _started.acquire(blocking=False):
        return lambda: None
    quiet = subprocess.DEVNULL
    children = [
        subprocess.Popen(
            python_command(__name__, "child_main", part), stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
        )
        for part in (_PARTS if announce_compiling() else ())
    ]
    loader = threading.Thread(target=_load_all, args=[children], name="engine-kernels", daemon=True)
    loader.start()
    return loader.join if children else lambda: None
