"""The rules for hangs and failures, on a clock of the test's own. The cluster tests apply them to real workers."""

import pytest

from katafleet.coordinator.cluster import Order, Report
from katafleet.coordinator.workers.health import DEATH_STRIKES, ERROR_STRIKES, Failure, Health
from katafleet.coordinator.workers.live_workers import (
    CUT_OFF_ERRORS,
    START_HANG_FACTOR,
    STOP_SECONDS,
    LiveWorker,
    LiveWorkers,
)
from katafleet.worker.counters import Counters
from katafleet.worker.lane import LaneSpec, LaneStatus

HANG = 10.0
ORDER = Order("worker", "node", LaneSpec("store", 1))


class ScriptedLink:
    status = None
    killed = False

    def request_report(self):
        pass

    def take_report(self):
        return self.status and Report(ORDER, "0", self.status)

    def stop(self):
        pass

    def kill(self):
        self.killed = True


def ending_of(script, seconds, dismiss_at=None, store_works=lambda now: True):
    """When and why a worker ends, whose status at each second is `script(second)`. None is silence."""
    workers, link = LiveWorkers(), ScriptedLink()
    worker = LiveWorker("worker", 1, "node", link, 0.0, 0.0, HANG)
    workers.add(worker)
    for now in range(seconds):
        link.status = script(now)
        if now == dismiss_at:
            workers.dismiss(worker, now)
        if endings := workers.poll(now, store_works(now))[1]:
            assert link.killed
            return now, endings[0].reason
    return None


def playing(evals, phase="playing"):
    return LaneStatus(phase=phase, counters=Counters(evals=evals))


def test_a_worker_whose_counts_stand_still_is_replaced():
    assert ending_of(lambda now: playing(now), 500) is None
    assert ending_of(lambda now: playing(min(now, 5)), 500) == (16, "it made no progress playing for 11 s")


def test_a_silent_worker_is_replaced():
    assert ending_of(lambda now: playing(now) if now <= 5 else None, 500) == (16, "it gave no answer for 11 s")


@pytest.mark.parametrize("phase", ["compiling", "blocked", "idle", "waiting"])
def test_compiling_and_waiting_for_the_store_are_not_hangs(phase):
    assert ending_of(lambda now: playing(7, phase) if now < 400 else playing(now), 500) is None


def test_a_new_worker_fails_if_it_alone_cannot_read_the_store():
    def refused(backend):
        return lambda now: LaneStatus(backend=backend, store_error="refused", upload_errors=now)

    assert ending_of(refused(""), 500) == (CUT_OFF_ERRORS, "refused")
    assert ending_of(refused(""), 500, store_works=lambda now: now > 300) == (300 + CUT_OFF_ERRORS, "refused")
    assert ending_of(refused("torch"), 500) is None  # it has read its job, and may hold games


def test_a_slow_start_has_more_time_but_not_for_ever():
    assert ending_of(lambda now: playing(now) if now > 5 * HANG else None, 500) is None
    assert ending_of(lambda now: None, 500)[0] == START_HANG_FACTOR * HANG + 1


def test_a_worker_that_does_not_stop_is_killed():
    assert ending_of(playing, 500, dismiss_at=5)[0] == 5 + STOP_SECONDS + 1


def fail(health, gpu, times, strikes=ERROR_STRIKES, fine_elsewhere=False, other_devices=True, bad_input=False):
    failure = Failure(1, ("node", gpu), f"GPU {gpu}", "it broke", strikes, bad_input)
    for _ in range(times):
        health.failed(failure, 0.0, fine_elsewhere=fine_elsewhere, other_devices=other_devices)
    return [entry.gpu for entry in health.quarantined().get("node", [])]


def test_a_device_that_keeps_failing_is_set_aside_and_long_play_clears_its_record():
    health = Health()
    assert fail(health, "0", 2, fine_elsewhere=True) == []
    health.plays(1, ("node", "0"), for_long=True)
    assert fail(health, "0", 2, fine_elsewhere=True) == []
    health.plays(1, ("node", "0"), for_long=False)
    assert fail(health, "0", 1, fine_elsewhere=True) == ["0"]
    assert health.blame(1) is None


def test_being_killed_counts_for_less_than_an_error():
    health = Health()
    assert fail(health, "0", 9, DEATH_STRIKES, fine_elsewhere=True) == []
    assert fail(health, "0", 1, DEATH_STRIKES, fine_elsewhere=True) == ["0"]


def test_a_job_that_fails_everywhere_is_held_back_and_costs_no_device():
    health = Health()
    assert fail(health, "0", 1) == ["0"]
    assert fail(health, "1", 1) == fail(health, "2", 1) == []
    assert health.blame(1).reason == "it broke"
    assert health.is_backing_off(1, 1.0)
    assert not health.is_backing_off(1, 1000.0)
    health.plays(1, ("node", "0"), for_long=False)
    assert health.blame(1) is None


@pytest.mark.parametrize("circumstance", [{"other_devices": False}, {"bad_input": True}])
def test_neither_the_last_device_nor_bad_input_sets_a_device_aside(circumstance):
    health = Health()
    assert fail(health, "0", 1, **circumstance) == []
    assert health.blame(1)


@pytest.mark.parametrize(
    ("fault", "other_devices", "is_set_aside", "is_blamed"),
    [("device", True, True, False), ("device", False, True, True), ("net", True, False, True)],
)
def test_a_worker_that_knows_whose_fault_it_is_is_believed_at_once(fault, other_devices, is_set_aside, is_blamed):
    health = Health()
    health.plays(1, ("node", "0"), for_long=True)
    failure = Failure(1, ("node", "0"), "GPU 0", "it broke", ERROR_STRIKES, fault=fault)
    health.failed(failure, 0.0, fine_elsewhere=other_devices, other_devices=other_devices)
    assert (bool(health.quarantined()), bool(health.blame(1))) == (is_set_aside, is_blamed)
