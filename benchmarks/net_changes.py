"""Memory, threads and open files of one worker while its net changes again and again, and the play that a change costs.

python -m benchmarks.net_changes [--changes 20] [--seconds-each 90] [--backend B] [--architecture ARCH]
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil

from katafleet import nn
from katafleet.configs import DEFAULT_PRESET, load_config
from katafleet.storage import Jobs, JobSpec, announce_net, open_store
from katafleet.worker.lane import LaneSpec, LaneStatus, LaneWorker
from katafleet.worker.verify import verify


def _announce(store_url: str, job_id: int, architecture: str, number: int) -> None:
    data = nn.net_bytes(nn.random_net(architecture, number), compressed=False)
    announce_net(open_store(store_url), job_id, f"net-{number}", data)


def _longest_stall(worker: LaneWorker, done: Callable[[LaneStatus], bool]) -> float:
    """Watches the worker until `done`. Returns the longest time with no evaluation."""
    evals, since, longest = 0, time.monotonic(), 0.0
    while not done(status := worker.status()):
        if status.error or status.rejections:
            raise SystemExit(status.error or str(status.rejections))
        if status.counters.evals != evals:
            evals, since = status.counters.evals, time.monotonic()
        longest = max(longest, time.monotonic() - since)
        time.sleep(0.02)
    return longest


def _play_with(worker: LaneWorker, name: str, seconds: float) -> tuple[float, float]:
    """Returns the longest stall, and the seconds of play lost relative to the speed in the second half of `seconds`."""
    marks = [(time.monotonic(), worker.status().counters.evals)]
    stalls = [_longest_stall(worker, lambda status: status.net == name and status.phase == "playing")]
    for end in (time.monotonic() + seconds / 2, time.monotonic() + seconds):
        stalls.append(_longest_stall(worker, lambda _, end=end: time.monotonic() > end))
        marks.append((time.monotonic(), worker.status().counters.evals))
    (began, first), (settled, second), (ended, third) = marks
    return max(stalls), settled - began - (second - first) * (ended - settled) / (third - second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--changes", type=int, default=20)
    parser.add_argument("--seconds-each", type=float, default=90)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--architecture", default="b6c96")
    parser.add_argument("--config", default=DEFAULT_PRESET)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    config = load_config(options.config, ["switchNetsMidGame=true", *options.set])
    process = psutil.Process()
    # Nets are made in another process, as a coordinator would, so that they do not count towards this one's memory.
    announcer = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as folder, announcer, ThreadPoolExecutor(1) as pool:
        job = Jobs(open_store(folder, create=True)).submit(JobSpec(config_text=config.to_text()))
        worker = LaneWorker(LaneSpec(folder, job.id, backend=options.backend))
        outcome = pool.submit(worker.run)
        try:
            print("change  RSS MiB  threads  open files  games  longest stall s  play lost s")
            for number in range(options.changes + 1):
                announcer.submit(_announce, folder, job.id, options.architecture, number).result()
                stall, lost = _play_with(worker, f"net-{number}", options.seconds_each)
                print(
                    f"{number:6}  {process.memory_info().rss / 2**20:7.0f}  {process.num_threads():7}  "
                    f"{process.num_fds():10}  {worker.status().counters.games:5}  {stall if number else 0:15.2f}  "
                    f"{lost if number else 0:11.2f}",
                    flush=True,
                )
        finally:
            worker.stop()
        outcome.result()
        print(verify(folder))


if __name__ == "__main__":
    main()
