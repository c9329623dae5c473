"""A GPU's temperature, throttling and ECC errors, from a worker's report to the status and the metrics."""

import logging
import time
from dataclasses import replace

import pytest
from rich.console import Console

from katafleet.coordinator.cluster import GpuReading
from katafleet.coordinator.dashboard.limits import Peers
from katafleet.coordinator.dashboard.metrics import exposition
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.dashboard.terminal import render
from tests.coordinator.dashboard.simulated import fleet, node, worker
from tests.coordinator.fake_cluster import FakeActor

HOT = {"gpu_celsius": 96, "gpu_throttle": "temperature, power cap", "gpu_corrected_errors": 1200}


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        (HOT, "speed: throttled (temperature, power cap) at 96 C, 1,200 corrected ECC errors"),
        ({"gpu_throttle": "power cap", "gpu_celsius": None}, "speed: throttled (power cap)"),
        ({"gpu_throttle": "", "gpu_uncorrected_errors": 1, "stalled": True}, "minute: 1 uncorrectable ECC error"),
        ({"gpu_throttle": "power cap", "device_busy": 0.4}, "waits for the host 60% of the time"),
    ],
)
def test_the_driver_gives_the_reason_for_a_slow_device(changes, ending):
    slow = worker(1, evals_per_s=8_000, **changes)
    assert Peers([worker(), slow]).judge(slow).reason.endswith(ending)


def test_a_gpu_that_keeps_pace_shows_its_health_and_raises_no_alarm():
    status = fleet([node("a", gpus=2, gpu_throttle="power cap"), node("b", gpus=1, **HOT)])
    overview, console = build_overview(status, time.time()), Console(width=200)
    assert [it.trouble for it in overview.nodes] == [None, None]
    with console.capture() as shown:
        console.print(render(overview))
    assert "68 C, power cap " in shown.get()
    assert "96 C, temperature, power cap, ECC 1,200 corrected" in shown.get()
    metrics = exposition(status).decode()
    assert 'katafleet_gpu_throttled{gpu="0",job_name="main",node="a",reason="temperature"} 0.0' in metrics
    assert 'katafleet_gpu_throttled{gpu="0",job_name="main",node="b",reason="temperature"} 1.0' in metrics


def test_a_gpu_that_fails_is_set_aside_with_its_count_of_errors(fake_fleet, monkeypatch, caplog):
    sensors, take_report = (
        GpuReading(0.9, 600, 90, frozenset({"power cap", "temperature"}), 5, 1),
        FakeActor.take_report,
    )

    def with_sensors(actor):
        report = take_report(actor)
        return report and replace(report, sensors=sensors, fault="device" if report.error else None)

    monkeypatch.setattr(FakeActor, "take_report", with_sensors)
    name, job = fake_fleet.cluster.add_node(gpus=2), fake_fleet.submit("main")
    fake_fleet.serve()
    fake_fleet.until_more_games(job)
    shown = fake_fleet.until(lambda: [it for node in fake_fleet.status().nodes for it in node.workers])[0]
    assert (shown.gpu_celsius, shown.gpu_throttle, shown.gpu_corrected_errors) == (90, "temperature, power cap", 5)
    assert worker(gpu_uncorrected_errors=shown.gpu_uncorrected_errors).ended().gpu_uncorrected_errors == 1

    actor = fake_fleet.cluster.actors()[0]
    actor.error, actor.has_ended = "its memory failed", True
    with caplog.at_level(logging.ERROR):
        (entry,) = fake_fleet.until(lambda: fake_fleet.status().nodes[0].set_aside)
    (event,) = (record.event for record in caplog.records if "is set aside" in record.getMessage())
    assert (entry.gpu, event["kind"], event["node"]) == (actor.gpu, "failure", name)
