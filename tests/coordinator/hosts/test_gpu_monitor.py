"""Following a GPU's sensors, and what becomes of a GPU whose uncorrectable errors rise."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from katafleet.coordinator.cluster import QUARANTINE_SECONDS, GpuReading, Order
from katafleet.coordinator.hosts import ecc_record, gpu_monitor, runner
from katafleet.coordinator.hosts.ecc_record import EccRecord
from katafleet.coordinator.hosts.gpu_monitor import POLL_SECONDS, RECENT_SECONDS, GpuMonitor
from katafleet.nn.machine.devices import Gpu
from katafleet.storage import open_store
from katafleet.worker.lane import LaneSpec
from tests.worker.lane.driving import TIMEOUT_SECONDS, records, start_job

GPU = Gpu("nvidia", "NVIDIA H100", "GPU-1", "0000:0c:00.0")


@pytest.fixture(autouse=True)
def driver(monkeypatch, tmp_path):
    driver = SimpleNamespace(read=GpuReading)
    monkeypatch.setattr(gpu_monitor, "open_sensor", lambda gpu: lambda: driver.read())
    monkeypatch.setattr(ecc_record, "cache_dir", lambda name: tmp_path)
    return driver


def fails(*counts, gpu=GPU):
    """True if a new worker that reads these counts must stop."""
    record = EccRecord(gpu)
    for count in counts:
        record.note(count)
    return bool(record.problem)


@pytest.mark.parametrize(
    ("counts", "is_rise"),
    [((0, 0), False), ((3, 3), False), ((3, 0), False), ((0, 1), True), ((3, 4), True), ((3, 1), True)],
)
@pytest.mark.parametrize("same_worker", [True, False])
def test_only_new_errors_stop_a_gpu(counts, is_rise, same_worker):
    assert (fails(*counts) if same_worker else fails(counts[0]) or fails(counts[1])) == is_rise


def test_a_rise_keeps_new_workers_off_until_the_quarantine_ends_or_the_gpu_is_reset(fake_clock):
    assert fails(0, 1)
    assert not fails(1, gpu=Gpu("nvidia", "NVIDIA H100", "GPU-2", "0000:0d:00.0"))
    fake_clock.sleep(QUARANTINE_SECONDS - 1)
    assert fails(1)
    fake_clock.sleep(1)
    assert not fails(1)
    assert fails(2, 0)
    assert not fails(0)


def test_a_rise_is_noticed_with_a_damaged_or_unwritable_record(tmp_path):
    assert not fails(2)
    (path,) = tmp_path.iterdir()
    path.write_text("{")
    assert not fails(5)
    path.unlink()
    path.mkdir()
    assert fails(5, 6)


def test_a_rise_during_a_quarantine_is_left_for_the_next_worker(driver, fake_clock):
    assert not fails(1)
    driver.read = lambda: GpuReading(uncorrected_errors=2)
    with closing(GpuMonitor(GPU, plays=False)) as parked:
        fake_clock.sleep(2 * QUARANTINE_SECONDS)
        assert parked.reading().uncorrected_errors == 2
    assert fails(2)


def test_a_throttle_is_shown_for_a_while_and_an_old_reading_is_not(driver, fake_clock):
    driver.read = lambda: GpuReading(celsius=90, throttles=frozenset({"temperature"}))
    monitor = GpuMonitor(GPU, plays=True)
    fake_clock.sleep(1)
    driver.read = lambda: GpuReading(celsius=80)
    fake_clock.sleep(RECENT_SECONDS - POLL_SECONDS)
    assert monitor.reading() == GpuReading(celsius=80, throttles=frozenset({"temperature"}))
    fake_clock.sleep(2 * POLL_SECONDS)
    assert monitor.reading() == GpuReading(celsius=80)
    monitor.close()
    fake_clock.sleep(RECENT_SECONDS + 1)
    assert monitor.reading() == GpuReading()


def test_a_commit_gets_a_new_reading_even_after_one_has_failed(driver, monkeypatch):
    monkeypatch.setattr(gpu_monitor, "POLL_SECONDS", 1000)
    monkeypatch.setattr(gpu_monitor, "WAIT_SECONDS", 1000)
    with closing(GpuMonitor(GPU, plays=True)) as monitor:
        for read in (lambda: GpuReading(uncorrected_errors=0), lambda: 1 / 0):
            driver.read = read
            assert monitor.problem(fresh=True) == ""
        driver.read = lambda: GpuReading(uncorrected_errors=1)
        assert "has risen to 1" in monitor.problem(fresh=True)


def test_a_worker_whose_gpu_has_new_errors_reports_a_device_fault_and_commits_no_game(driver, monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "find_gpus", lambda: [GPU])
    monkeypatch.setattr(runner, "pin_near", lambda gpu: None)
    assert not fails(0)
    driver.read = lambda: GpuReading(uncorrected_errors=1)
    store = open_store(str(tmp_path / "store"), create=True)
    running = runner.Runner(Order("w", "node", LaneSpec(store.url, start_job(store).id, "onnxruntime", 1)), "0")
    assert running.ended.wait(TIMEOUT_SECONDS)
    report = running.report()
    assert (report.fault, report.sensors.uncorrected_errors, records(store)) == ("device", 1, {})


def test_a_driver_that_hangs_holds_up_neither_reports_nor_commits(driver, monkeypatch):
    monkeypatch.setattr(gpu_monitor, "WAIT_SECONDS", 0.01)
    released = threading.Event()
    driver.read = lambda: released.wait() and GpuReading()
    with closing(GpuMonitor(GPU, plays=True)) as monitor:
        assert (monitor.reading(), monitor.problem(fresh=True), monitor.problem(fresh=True)) == (GpuReading(), "", "")
    released.set()
