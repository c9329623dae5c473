"""The child process that runs a private Ray head.

It prints `ready ADDRESS` or `failed REASON`, and runs until its stdin closes, which happens however the coordinator
ends.
"""

import contextlib
import os
import shutil
import sys
import time

import psutil

RAY_SETTINGS = {
    # Prestarting one idle Python process for each core would only slow the start.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Ray would kill a worker because other programs, such as a trainer, bring the machine's memory to 95%.
    "RAY_memory_monitor_refresh_ms": "0",
    # At Ray's default niceness of 15, any other busy program starves the threads that feed the GPU.
    "RAY_worker_niceness": "0",
}


def main(core_count: str, gpu_count: str) -> None:
    cores, gpus = int(core_count), int(gpu_count)
    os.environ.update(RAY_SETTINGS)
    to_parent = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        from katafleet.coordinator.on_ray.internals import start_bare_node

        print("ready", start_bare_node(num_cpus=cores, num_gpus=gpus), file=to_parent)
        sys.stdin.read()
    except Exception as error:
        print("failed", *str(error).split(), file=to_parent)
    finally:
        _end_descendants()
        shutil.rmtree(os.environ["RAY_TMPDIR"], ignore_errors=True)
        os._exit(0)  # Ray's exit handlers would wait for the processes that are gone


def _end_descendants() -> None:
    """Kill every descendant process. This is quicker than Ray's own shutdown, and also ends a frozen worker."""
    processes = psutil.Process().children(recursive=True)
    for process in reversed(processes):
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
