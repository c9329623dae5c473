"""Chooses where the workers of `run` or `serve` run: in this process, on a private Ray, or on a cluster.

The choice is validated first and started later, so that bad options are refused before any process starts.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from katafleet.common.errors import InputError
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.coordinator.cluster import Cluster
from katafleet.coordinator.hosts.runner import ThisProcess
from katafleet.coordinator.on_ray.connection import check_address, connect
from katafleet.coordinator.scheduling.placement import Settings
from katafleet.nn.choice import check_backend_name, choose_backend
from katafleet.nn.machine.devices import find_gpus
from katafleet.nn.machine.host import available_cores

log = logging.getLogger(__name__)

MAX_WORKERS_PER_CORE = 4


@dataclass(frozen=True)
class Hosting:
    """Where a command's workers will run: in this process, on a private Ray, or on a cluster."""

    backend: str
    address: str | None
    no_ray: bool
    gpus: int
    """The number of this machine's GPUs that the back end will use. 0 when joining a cluster."""

    @classmethod
    def choose(
        cls,
        backend: str,
        evaluator: EvaluatorConfig,
        address: str | None,
        no_ray: bool = False,
        *,
        head_must_answer: bool = True,
    ) -> "Hosting":
        """Validate the command's options and choose the hosting. Nothing is started yet."""
        check_backend_name(backend)
        if address is not None and no_ray:
            raise InputError("--address names a Ray cluster and --no-ray asks for none: give only one")
        if not no_ray:
            check_address(address, must_answer=head_must_answer)
        if address is not None:
            return cls(backend, address, no_ray, 0)
        gpus = len(find_gpus()) if choose_backend(backend, evaluator).on_gpu else 0
        if no_ray and gpus > 1:
            log.info("--no-ray plays on the first of the %d GPUs; without it, each would have a worker", gpus)
        return cls(backend, None, no_ray, min(gpus, 1) if no_ray else gpus)

    def settings(self, total_workers: int | None = None, cpu_workers_per_node: int | None = None) -> Settings:
        """Validate the requested number of workers against this hosting, and return the placement settings."""
        if self.no_ray and total_workers not in (None, 1):
            raise InputError("--no-ray runs one worker: drop --workers, or use more cores with --set engineThreads=N")
        if 0 < self.gpus < (total_workers or 0):
            raise InputError(
                f"--workers {total_workers} needs as many GPUs, and {self.gpus} are visible: ask for fewer"
            )
        if self.gpus and cpu_workers_per_node:
            raise InputError("--workers counts CPU workers, and here each GPU gets one: drop it, or change --backend")
        max_workers = MAX_WORKERS_PER_CORE * available_cores()
        if self.address is None and not self.gpus and (total_workers or cpu_workers_per_node or 1) > max_workers:
            raise InputError(
                f"this machine has cores for at most {max_workers} --workers, and one is usually the fastest"
            )
        on_gpus = bool(self.gpus) if self.address is None else False if self.backend == "onnxruntime" else None
        return Settings(self.backend, on_gpus, total_workers, cpu_workers_per_node)

    def start(
        self, store_url: str, *, outlive: bool, on_worker_end: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[Cluster]:
        """Return a context manager that starts or joins the cluster.

        With `outlive`, workers keep playing after this process exits. `on_worker_end` is called only for a worker in
        this process; the end of any other is found by polling.
        """
        if self.no_ray:
            return nullcontext(ThisProcess(available_cores(), bool(self.gpus), on_worker_end))
        log.info(f"joining the Ray cluster at {self.address}" if self.address else "starting a private Ray on loopback")
        # A fixed namespace lets the next coordinator find the workers that outlived this one.
        namespace = f"katafleet-{hashlib.sha256(store_url.encode()).hexdigest()[:16]}" if outlive else None
        return connect(self.address, namespace=namespace, outlive=outlive, cores=available_cores(), gpus=self.gpus)
