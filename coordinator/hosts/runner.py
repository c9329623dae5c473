"""Runs one worker on a thread of this process, either inside a Ray actor or directly under `--no-ray`."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.cluster import Fault, Found, GpuReading, Need, Node, Order, Report
from katafleet.coordinator.hosts.gpu_monitor import GpuMonitor
from katafleet.nn.machine.devices import find_gpus
from katafleet.nn.machine.numa import pin_near
from katafleet.storage import DamagedObject
from katafleet.worker.lane import LaneWorker
from katafleet.worker.lane.faults import DeviceFault, UnusableNet

log = logging.getLogger(__name__)


_FAULTS: dict[type, Fault] = {DeviceFault: "device", UnusableNet: "net", DamagedObject: "store"}


class Runner:
    """Runs an order's worker on a thread, and reports on it."""

    def __init__(self, order: Order, gpu: str, on_end: Callable[[], None] = lambda: None) -> None:
        self._order, self._gpu, self._on_end = order, gpu, on_end
        device = next(iter(find_gpus()), None) if order.cpu_slot is None else None
        if device:
            pin_near(device)
        self._monitor = GpuMonitor(device, plays=gpu not in order.avoid) if device else None
        self._worker = LaneWorker(replace(order.spec, gpu=gpu), self._monitor)
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self.ended = threading.Event()
        threading.Thread(target=self._run, name="worker", daemon=True).start()

    def _run(self) -> None:
        try:
            os.nice(self._order.niceness)  # on Linux, for this thread alone and all that it starts
            if self._gpu in self._order.avoid:
                self._stopping.wait()
            else:
                self._worker.run()
        except KatafleetError as error:
            self._failure = error
        except Exception as error:
            log.exception("the worker crashed")
            self._failure = KatafleetError(f"{type(error).__name__}: {error}")
        finally:
            if self._monitor:
                self._monitor.close()
            self.ended.set()
            self._on_end()

    def stop(self) -> None:
        self._stopping.set()
        self._worker.stop()

    def report(self) -> Report:
        ended = self.ended.is_set()  # read this first, so that a report of the end also has the final counts
        return Report(
            self._order,
            self._gpu,
            self._worker.status(),
            ended=ended,
            error=str(self._failure or ""),
            bad_input=isinstance(self._failure, InputError),
            sensors=self._monitor.reading() if self._monitor else GpuReading(),
            fault=next((fault for kind, fault in _FAULTS.items() if isinstance(self._failure, kind)), None),
        )


class _ThreadLink:
    def __init__(self, runner: Runner) -> None:
        self._runner: Runner | None = runner
        self._requested = False

    def request_report(self) -> None:
        self._requested = True

    def take_report(self) -> Report | None:
        requested, self._requested = self._requested, False
        return self._runner.report() if self._runner and (requested or self._runner.ended.is_set()) else None

    def stop(self) -> None:
        if self._runner:
            self._runner.stop()

    def kill(self) -> None:
        self.stop()
        runner, self._runner = self._runner, None
        if runner and not runner.ended.wait(1):
            raise KatafleetError(
                "the worker does not stop, and only Ray can replace one. All committed games are safe: run the same "
                "command again to carry on from the last commit"
            )


class ThisProcess:
    """The `Cluster` for `--no-ray`: one node, with room for one worker."""

    id = "this process"
    may_grow = autoscales = False

    def __init__(self, cores: int, on_gpu: bool, on_worker_end: Callable[[], None] = lambda: None) -> None:
        self._node = Node("local", socket.gethostname(), "alive", cores, gpus=int(on_gpu), free_gpus=int(on_gpu))
        self._on_worker_end = on_worker_end

    def nodes(self) -> list[Node]:
        return [self._node]

    def start(self, order: Order) -> _ThreadLink:
        return _ThreadLink(Runner(order, order.cpu_slot or "0", self._on_worker_end))

    def find_workers(self, known: Container[str]) -> Sequence[Found]:
        return ()

    def set_demand(self, needs: dict[Need, int]) -> None:
        """Do nothing, since there is no autoscaler."""
