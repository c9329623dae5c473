"""Running an order's worker on a thread."""

import os
import threading

from katafleet.coordinator.cluster import Order
from katafleet.coordinator.hosts.runner import Runner
from katafleet.storage import open_store
from katafleet.worker.lane import LaneSpec
from tests.coordinator.clusters import wait_for
from tests.worker.lane.driving import TIMEOUT_SECONDS, start_job


def niceness(thread):
    return os.getpriority(os.PRIO_PROCESS, thread.native_id)


def test_an_orders_niceness_lowers_the_workers_threads_and_not_the_one_that_starts_the_trainer(tmp_path):
    store, before = open_store(str(tmp_path / "store"), create=True), set(threading.enumerate())
    own = niceness(threading.current_thread())
    spec = LaneSpec(store.url, start_job(store, games=10**6).id, "onnxruntime", 1)
    runner = Runner(Order("w", "node", spec, cpu_slot=0, niceness=3), "0")
    try:
        wait_for(lambda: runner.report().lane.phase == "playing", "the worker to play")
        started = {thread: niceness(thread) for thread in set(threading.enumerate()) - before}
    finally:
        runner.stop()
    for thread in started:
        thread.join(TIMEOUT_SECONDS)
    assert len(started) > 1 and set(started.values()) == {min(own + 3, 19)}, started
    assert niceness(threading.current_thread()) == own
