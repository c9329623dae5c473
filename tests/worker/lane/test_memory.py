"""A process that has one engine after another must not keep their search graphs and caches."""

import time
import weakref

import pytest

from katafleet import nn
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.hosts.runner import ThisProcess
from katafleet.coordinator.scheduling.placement import Settings
from katafleet.storage import Jobs, announce_net
from katafleet.worker.search.forest import Forest
from tests.bad_outputs import net_file_bad_after_a_pass
from tests.worker.lane.driving import Running, has_played, start_job

ENGINES = 4
MAX_KEPT = 2
"""The engine in play, and the one before it if a thread was still leaving that one."""


@pytest.fixture
def forests(monkeypatch):
    """Weak references to the forests of all the test's engines."""
    made = []

    def make(*arguments, **options):
        made.append(weakref.ref(forest := Forest(*arguments, **options)))
        return forest

    monkeypatch.setattr("katafleet.worker.engine.engine.Forest", make)
    return made


def test_the_engines_of_withdrawn_nets_are_freed(store, start, forests):
    job = start_job(store)
    running = start(store, job)
    running.until(has_played(1))
    for count in range(1, ENGINES):
        announce_net(store, job.id, f"bad{count}", net_file_bad_after_a_pass(nn.random_net("tiny", count)))
        status = running.until(lambda it, count=count: len(it.rejections) == count and it.net == "first")
        running.until(has_played(status.counters.moves + 1))
    assert len(forests) == ENGINES and sum(bool(ref()) for ref in forests) <= MAX_KEPT


def test_the_engines_of_ended_workers_are_freed(store, forests):
    """With `--no-ray`, each gate and each wait for the trainer ends a worker and starts another in the same process."""
    job = start_job(store)
    for _ in range(ENGINES):
        running = Running(store, job)
        try:
            running.until(has_played(1))
        finally:
            running.close()
    assert len(forests) == ENGINES and sum(bool(ref()) for ref in forests) <= MAX_KEPT


def test_a_coordinator_keeps_no_engine_of_the_ended_workers_that_it_remembers(store, forests):
    """Each gate is a job of its own, and the status lists the last worker of each job for a while."""
    coordinator = Coordinator(store, ThisProcess(1, False), Settings("onnxruntime", on_gpus=False), EventLog())

    def stopped_workers():
        return sum(it.phase == "stopped" for node in coordinator.status().nodes for it in node.workers)

    try:
        for count in range(1, ENGINES + 1):
            job = start_job(store, name=f"job{count}", games=1)
            while Jobs(store).get(job.id).state != "finished" or stopped_workers() < count:
                time.sleep(coordinator.step())
    finally:
        coordinator.dismiss_all()
        coordinator.close()
    assert len(forests) >= ENGINES and sum(bool(ref()) for ref in forests) <= MAX_KEPT
