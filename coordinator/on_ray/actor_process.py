"""The code that runs inside a Ray actor: one worker in a process of its own."""

import dataclasses
import logging
import os
import signal
import threading
import time

import ray

from katafleet.common.logs import log_to_stderr, stamp_stderr
from katafleet.common.starting import start_quickly
from katafleet.coordinator.cluster import Order, Report
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.hosts.runner import Runner
from katafleet.coordinator.on_ray import internals
from katafleet.coordinator.on_ray.visibility import show_only_gpu
from katafleet.worker.lane.stopping import PROCESS_SECONDS

log = logging.getLogger(__name__)

_DRAIN_POLLS_PER_SECOND = 500
"""A job's total rate of drain polls, to limit the load on Ray's head.

Each worker still polls every 1 to 5 s, and the coordinator also watches for drains.
"""
_LINGER_SECONDS = 15.0
"""How long an ended worker waits for the coordinator to fetch its last report, before it exits and frees its GPU."""


class ActorProcess:
    """Holds one `Runner` in a Ray worker process, and stops it when its node drains."""

    def __init__(self, order: Order, home: str | None, folder: str | None) -> None:
        """Start the worker. On a private Ray, `home` and `folder` are the user's home and working folders.

        The worker adopts them, so that credentials, caches and relative paths resolve as they do for the user.
        """
        if home and folder:
            os.environ["HOME"] = home
            os.chdir(folder)
        start_quickly()
        log_to_stderr(logging.INFO)
        stamp_stderr()
        self._events = EventLog()
        self._events.listen()
        context = ray.get_runtime_context()
        gpu = order.cpu_slot
        if gpu is None:
            (gpu,) = context.get_accelerator_ids()["GPU"]
            show_only_gpu(gpu, internals.gpu_ids_are_positions(), os.environ)
        order = dataclasses.replace(order, spec=dataclasses.replace(order.spec, has_own_process=True))
        self._runner = Runner(order, gpu)
        # Ray's handler would end the process before it has reported to the coordinator that its games are saved.
        signal.signal(signal.SIGTERM, lambda *_: self.stop())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        threading.Thread(target=self._watch_for_drain, args=[order], name="drain", daemon=True).start()
        threading.Thread(target=self._leave_when_ended, name="leave", daemon=True).start()

    def report(self) -> Report:
        return dataclasses.replace(self._runner.report(), log=self._events.take())

    def stop(self) -> None:
        self._runner.stop()

    def shut_down(self) -> None:
        """Stop the worker, and wait until it has saved its games."""
        self._runner.stop()
        self._runner.ended.wait(PROCESS_SECONDS)

    def _watch_for_drain(self, order: Order) -> None:
        """Stop the worker when its node drains. Ray does not notify actors of that, and the coordinator may be down."""
        pause = min(max(1.0, order.spec.workers / _DRAIN_POLLS_PER_SECOND), 5.0)
        while not self._runner.ended.wait(pause):
            try:
                if order.node in internals.draining_nodes():
                    log.info("the node is draining: saving the live games")
                    self._runner.stop()
                    return
            except Exception:  # the head is unreachable. Keep playing: Ray ends this process if that lasts.
                log.debug("cannot ask the head about drains", exc_info=True)

    def _leave_when_ended(self) -> None:
        self._runner.ended.wait()
        time.sleep(_LINGER_SECONDS)
        os._exit(0)
