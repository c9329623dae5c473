"""Chooses the machines for `run` or `serve`: this process, a private Ray, or a cluster. Checks first, starts later."""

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
    """On this machine, that the back end will use."""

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
        if self.no_ray and total_workers not in (None, 1):
            raise InputError("--no-ray runs one worker: drop --workers, or use more cores with --set engineThreads=N")
        if 0 < self.gpus < (total_workers or 0):
            raise InputError(
                f"--workers {total_workers} needs as many GPUs, and {self.gpus} are visible: ask for fewer"
            )
        if self.gpus and cpu_workers_per_node:
            raise InputError("--workers counts CPU workers, and here each GPU gets one: drop it, or change --backend")
        most = MAX_WORKERS_PER_CORE * available_cores()
        if self.address is None and not self.gpus and (total_workers or cpu_workers_per_node or 1) > most:
            raise InputError(f"this machine has cores for at most {most} --workers, and one is usually the fastest")
        on_gpus = bool(self.gpus) if self.address is None else False if self.backend == "onnxruntime" else None
        return Settings(self.backend, on_gpus, total_workers, cpu_workers_per_node)

    def start(
        self, store_url: str, *, outlive: bool, on_worker_end: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[Cluster]:
        """`on_worker_end` is called only for a worker in this process. Others have to be asked."""
        if self.no_ray:
            return nullcontext(ThisProcess(available_cores(), bool(self.gpus), on_worker_end))
        log.info(f"joining the Ray cluster at {self.address}" if self.address else "starting a private Ray on loopback")
        # Only a coordinator whose workers outlive it has any to find again.
        namespace = f"katafleet-{hashlib.sha256(store_url.encode()).hexdigest()[:16]}" if outlive else None
        return connect(self.address, namespace=namespace, outlive=outlive, cores=available_cores(), gpus=self.gpus)
