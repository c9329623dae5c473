"""Real workers with two back ends to choose from."""

import errno
import os
import threading
from types import SimpleNamespace

import pytest

from katafleet import nn
from katafleet.common.errors import KatafleetError
from katafleet.common.paths import cache_dir
from katafleet.nn.speed_trial import SpeedTrial, shape_of
from katafleet.storage import announce_net
from katafleet.storage.nets import timings
from katafleet.worker.lane import backend_picker, net_loader
from tests.coordinator.fleet import set_flags, verified
from tests.support import DATA, ROOT, katafleet
from tests.worker.lane.driving import TIMEOUT_SECONDS, assert_exactly, has_played, net_file, rejected, start_job
from tests.worker.lane.two_backends import offer

OTHER_SHAPE = (DATA / "nets/tiny-v11-res-mish.bin.gz").read_bytes()
NAMES = {nn.parse_net(net_file(seed), name).name: name for seed, name in enumerate(("first", "second"), 1)}
"""The names that the nets are announced under, by the names in their files."""


@pytest.fixture
def device(monkeypatch, start):
    """A fake device whose trials give the results that a test sets. Both of its back ends play on ONNX Runtime."""
    device = SimpleNamespace(speeds={"migraphx": 1.0, "torch": 2.0}, timed=[], opened=[], broken=set())
    device.may_finish = threading.Event()
    device.may_finish.set()
    load_net = net_loader.load_net

    def run(trial, while_waiting):
        device.timed.append(trial.choice.name)
        while not device.may_finish.wait(0.01):
            while_waiting()
        if (NAMES.get(trial.net.name), trial.choice.name) in device.broken:
            raise KatafleetError("it does not compile")
        return device.speeds[trial.choice.name]

    def load(name, net, config, choice, *more):
        device.opened.append(choice.name)
        if (name, choice.name) in device.broken:
            raise KatafleetError("it does not compile")
        return load_net(name, net, config, nn.choose_backend("onnxruntime", config.evaluator), *more)

    def start_process(store, job, **options):
        offer(monkeypatch.setattr, "migraphx", "torch")
        return start(store, job, **{"has_own_process": True} | options)

    monkeypatch.setattr(SpeedTrial, "run", run)
    monkeypatch.setattr(net_loader, "load_net", load)
    device.start = start_process
    return device


def plays(net):
    return lambda status: status.net == net and status.phase == "playing"


def stored_timings(store):
    found = (entry.key for entry in store.list("_fleet/timings/") if entry.key.endswith("latest.json"))
    return [timings.Timing.read(store, key) for key in found]


def time_first_net(device, store, job):
    worker = device.start(store, job)
    worker.until(plays("first"))
    worker.stop()


def start_timing(device, store, job):
    """Starts a worker, and returns it in the middle of its first trial."""
    device.may_finish.clear()
    timer = device.start(store, job)
    timer.until(lambda status: device.timed)
    return timer


@pytest.mark.slow
def test_both_back_ends_are_really_timed_and_the_faster_plays(store, start, monkeypatch):
    offer(monkeypatch.setattr, "onnxruntime", "torch")
    pytest.importorskip("torch")
    job = start_job(store, games=2)
    worker = start(store, job)
    assert worker.outcome() == "finished"
    (timing,) = stored_timings(store)
    speeds = {speed.backend: speed.evals_per_s for speed in timing.speeds}
    assert list(speeds) == ["onnxruntime", "torch"] and min(speeds.values()) > 0
    assert worker.worker.status().backend == max(speeds, key=speeds.get)
    assert_exactly(store, job, 2)


def test_one_back_end_is_never_timed(store, start):
    assert start(store, start_job(store, games=1), backend="auto").outcome() == "finished"
    assert list(store.list("_fleet/timings/")) == []


def test_a_shape_is_timed_once_for_all_workers_and_nets(store, device):
    job = start_job(store)
    time_first_net(device, store, job)
    announce_net(store, job.id, "second", net_file(2))
    status = device.start(store, job).until(plays("second"))
    assert (device.timed, device.opened) == (["migraphx", "torch"], ["torch", "torch"])
    assert status.backend_reason == "with first, migraphx made 1 evals/s and torch made 2 evals/s"


def test_a_new_shape_is_timed_while_play_pauses_and_its_winner_takes_a_new_process(store, device):
    job = start_job(store)
    worker = device.start(store, job)
    worker.until(has_played(5))
    device.speeds["migraphx"] = 3.0
    device.may_finish.clear()
    announce_net(store, job.id, "other", OTHER_SHAPE)
    worker.until(lambda status: status.phase == "compiling" and worker.worker._host._engine._paused)
    device.may_finish.set()
    assert worker.outcome() == "stopped"
    status = device.start(store, job).until(plays("other"))
    assert (status.backend, device.opened, len(device.timed)) == ("migraphx", ["torch", "migraphx"], 4)
    assert status.resumed_games > 0


@pytest.mark.parametrize("has_own_process", [True, False])
def test_the_default_plays_until_another_workers_timing_comes(store, device, caplog, has_own_process):
    job = start_job(store)
    timer = start_timing(device, store, job)
    other = device.start(store, job, has_own_process=has_own_process)
    assert other.until(plays("first")).backend == "migraphx"
    device.may_finish.set()
    if has_own_process:
        assert other.outcome() == "stopped"
    else:
        other.until(lambda status: "run the command again" in caplog.text and "torch made" in status.backend_reason)
    timer.stop()
    assert device.timed == ["migraphx", "torch"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_worker_takes_over_the_timing_of_one_that_is_gone(store, device, monkeypatch, is_killed):
    job = start_job(store)
    device.speeds["migraphx"] = 3.0
    timer = start_timing(device, store, job)
    other = device.start(store, job)
    other.until(plays("first"))
    if is_killed:
        monkeypatch.setattr(timings, "CLAIM_SECONDS", 0)
    else:
        timer.stop()
    other.until(lambda status: len(device.timed) > 1)
    device.may_finish.set()
    other.until(lambda status: "migraphx made 3" in status.backend_reason and status.phase == "playing")


def test_a_worker_whose_default_fails_waits_for_the_timing_and_restarts(store, device):
    job = start_job(store)
    device.broken.add(("first", "migraphx"))
    start_timing(device, store, job)
    other = device.start(store, job)
    other.until(lambda status: device.opened)
    device.may_finish.set()
    assert other.outcome() == "stopped"
    assert other.worker.status().rejections == ()


def test_a_net_that_fails_on_the_winner_plays_on_the_other_and_the_winner_is_tried_again(store, device, monkeypatch):
    job = start_job(store)
    worker = device.start(store, job)
    worker.until(plays("first"))
    device.broken.add(("second", "torch"))
    announce_net(store, job.id, "second", net_file(2))
    assert worker.outcome() == "stopped"
    worker = device.start(store, job)
    assert "torch failed (it does not compile)" in worker.until(plays("second")).backend_reason
    announce_net(store, job.id, "third", net_file(3))
    assert worker.until(plays("third")).backend == "migraphx"

    monkeypatch.setattr(backend_picker, "FAILURE_SECONDS", 0)
    announce_net(store, job.id, "fourth", net_file(4))
    assert worker.outcome() == "stopped"
    assert device.start(store, job).until(plays("fourth")).backend == "torch"


def test_a_net_that_fails_on_both_is_rejected_and_changes_no_choice(store, device):
    job = start_job(store)
    worker = device.start(store, job)
    worker.until(plays("first"))
    device.broken |= {("second", "torch"), ("second", "migraphx")}
    announce_net(store, job.id, "second", net_file(2))
    worker.until(lambda status: "second" in rejected(status))
    worker.stop()
    assert device.start(store, job).until(plays("first")).backend == "torch"
    assert len(device.timed) == 4


def test_a_full_disk_is_not_held_against_a_back_end(store, device, monkeypatch):
    def run(trial, while_waiting):
        raise KatafleetError(f"OSError: {os.strerror(errno.ENOSPC)}")

    monkeypatch.setattr(SpeedTrial, "run", run)
    with pytest.raises(KatafleetError, match="make room"):
        device.start(store, start_job(store)).outcome()
    assert list(store.list("_fleet/timings/")) == []


def test_damaged_timings_are_made_again(store, device):
    job = start_job(store)
    time_first_net(device, store, job)
    (latest,) = (entry.key for entry in store.list("_fleet/timings/") if entry.key.endswith("latest.json"))
    for key in (latest, latest.replace("latest", "claim")):
        store.put(key, b"{")
    assert device.start(store, job).until(plays("first")).backend == "torch"
    assert [timing.fastest for timing in stored_timings(store)] == ["torch"]


def test_a_trial_that_hangs_is_ended_and_reported(store, start, monkeypatch):
    offer(monkeypatch.setattr, "onnxruntime", "torch")
    monkeypatch.setattr(backend_picker, "TRIAL_TIMEOUT_FACTOR", 0)
    monkeypatch.setattr(backend_picker, "TRIAL_SECONDS", TIMEOUT_SECONDS)
    assert start(store, start_job(store, games=1)).outcome() == "finished"
    (entry,) = store.list("_fleet/timings/")
    assert ["hangSeconds" in speed.failure for speed in timings.Timing.read(store, entry.key).speeds] == [True, True]


@pytest.mark.slow
def test_on_ray_a_back_end_that_fails_is_reported_and_the_other_plays_every_game(tmp_path):
    path = os.pathsep.join([str(ROOT / "tests/two_backends"), str(ROOT)])
    environment = os.environ | {"PYTHONPATH": path, "TWO_BACKENDS": "migraphx onnxruntime", "HIP_VISIBLE_DEVICES": ""}
    environment["KATAFLEET_CACHE"] = str(cache_dir())  # the stand-ins load the engine before a worker has our HOME
    store = tmp_path / "store"
    result = katafleet("run", "--store", store, "--games=8", "--workers=2", *set_flags(), env=environment)
    assert result.returncode == 0, result.stderr
    assert "migraphx failed" in result.stderr and "back end: onnxruntime" in result.stderr
    assert "will be replaced" not in result.stderr
    assert verified(store)["games"] == 8


def test_nets_have_one_shape_if_only_their_numbers_differ():
    first, second = (shape_of(nn.random_net(nn.DEFAULT_ARCHITECTURE, seed)) for seed in (1, 2))
    assert first == second != shape_of(nn.parse_net(OTHER_SHAPE, "other"))
