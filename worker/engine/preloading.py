"""Loads or compiles the engine's Numba kernels in the background, while a back end compiles the net."""

import contextlib
import threading
from dataclasses import dataclass

from katafleet.configs import Config
from katafleet.nn import Evaluator, Net
from katafleet.nn.backend import BackendSpec, host_buffers
from katafleet.nn.precision import Precision
from katafleet.worker.dispatch.dispatcher import run_requests
from katafleet.worker.go import MIN_SIDE, Position, Rules
from katafleet.worker.search.forest import Forest, NetTraits
from katafleet.worker.search.requests import EvalRequest, Stakes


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


def _run_one_request(config: Config, net: Net) -> None:
    spec = BackendSpec(net, MIN_SIDE, True, (1,), 1, False, Precision.FP32, config.evaluator)
    forest = Forest(config, games=1, frame=MIN_SIDE, max_visits=1, cache_entries=0)
    request = EvalRequest(Position(MIN_SIDE, MIN_SIDE, Rules(), 0), Stakes(), 0)
    run_requests(forest, Evaluator(_StubBackend([_StubSlot()]), spec, ()), NetTraits.of(net, config), [request])


_started = threading.Lock()


def preload_kernels(config: Config, net: Net) -> None:
    """Start loading the kernels on another thread, once per process, and return at once.

    Errors are ignored here. Numba makes any thread that needs a kernel wait for it, and raises the error there.
    """

    def load() -> None:
        with contextlib.suppress(Exception):
            _run_one_request(config, net)

    if _started.acquire(blocking=False):
        threading.Thread(target=load, name="engine-kernels", daemon=True).start()
