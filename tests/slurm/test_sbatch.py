"""The shipped script under a real Slurm."""

import os
import re
import shutil

import pytest

from katafleet.storage import Jobs, read_commit
from katafleet.storage.lanes.progress import last_commit_numbers
from tests.coordinator.clusters import wait_for
from tests.coordinator.fleet import SLOW, Observer, set_flags, verified
from tests.coordinator.training.stand_in import KATAGO
from tests.slurm.slurm import NODES, PROGRAMS, Slurm
from tests.support import ROOT, need

GAMES = 16
SCRIPT = ROOT / "slurm/katafleet.sbatch"


@pytest.fixture
def slurm():
    need(all(map(shutil.which, PROGRAMS)) and os.geteuid() == 0, "Slurm is not installed, or this is not root")
    with Slurm() as running:
        yield running


@pytest.mark.slow
def test_a_job_that_is_cancelled_submitted_again_and_requeued_ends_with_exactly_its_games(slurm, tmp_path):
    seen, output = Observer(tmp_path / "store"), tmp_path / "slurm.out"

    def submit(*options, config="quick", **variables):
        own = ["--store", seen.url, "--config", config, "--games", GAMES]
        options = [slurm.exported(ROCR_VISIBLE_DEVICES=0, **variables), *options]
        options = ["--parsable", "--job-name", "main", "--chdir", tmp_path, "--output", output, *options]
        return slurm.run("sbatch", *options, SCRIPT, *own, *set_flags(**SLOW))

    def wait_until_playing(slurm_job, workers):
        def playing():
            assert slurm.job(slurm_job)["JobState"] in ("PENDING", "RUNNING")
            held = [head for head in seen.progress(job).lanes.values() if not head.is_released]
            return sum(bool(head.saved_games) for head in held if head.holder not in earlier) >= workers

        wait_for(playing, f"{workers} workers to save live games")
        earlier.update(head.holder for head in seen.progress(job).lanes.values())

    def assert_saved():
        progress = seen.progress(job)
        assert progress.saved_games and len(progress.released_lanes) == len(progress.lanes)

    try:
        for failing in (submit(KATAFLEET_PORTS="30000-30001"), submit(config="missing.cfg")):
            ended = slurm.wait_until_ended(failing)
            assert (ended["JobState"], ended["ExitCode"], ended["Restarts"]) == ("FAILED", "2:0", "0")

        first, earlier = submit("--nodes", 2), set()
        (job,) = wait_for(lambda: Jobs(seen.store).all(), "the job")
        wait_until_playing(first, 2)
        slurm.run("scancel", first)
        assert slurm.wait_until_ended(first)["JobState"] == "CANCELLED"
        assert_saved()

        second = submit("--nodes", 1, "--time", 30, KATAFLEET_PORTS="21000-21099")
        wait_until_playing(second, 1)
        assert slurm.ports() <= set(range(21000, 21100))
        # Slurm looks at time limits only twice a minute, so the test sends the signal that the script has asked for.
        (signal,) = re.findall(r"#SBATCH --signal=B:(\w+)@", SCRIPT.read_text())
        slurm.run("scancel", "--batch", "--signal", signal, second)
        wait_for(
            lambda: (slurm.job(second)["JobState"], slurm.job(second)["Restarts"]) == ("PENDING", "1"), "a requeue"
        )
        assert_saved()
        slurm.restart_early(second)
        ended = slurm.wait_until_ended(second)
        assert (ended["JobState"], ended["ExitCode"], ended["Restarts"]) == ("COMPLETED", "0:0", "1")
    finally:
        print(output.read_text() if output.exists() else "no output")

    assert verified(seen.url)["games"] == GAMES
    assert [(it.name, it.state) for it in Jobs(seen.store).all()] == [("main", "finished")]
    lasts = last_commit_numbers(seen.store, job.id)
    commits = [read_commit(seen.store, job.id, lane, at + 1) for lane, last in lasts.items() for at in range(last)]
    assert {commit.node for commit in commits if commit.holder} == set(NODES)


@pytest.mark.slow
def test_training_carries_on_after_its_time_limit(slurm, stand_in, tmp_path):
    script, output, store = ROOT / "slurm/train.sbatch", tmp_path / "slurm.out", tmp_path / "store"
    options = ["--parsable", "--chdir", tmp_path, "--output", output, slurm.exported(STAND_IN=stand_in.folder)]
    own = ["--katago", KATAGO, "--store", store, "--no-ray", "--min-rows", 40, "--nets", 2, *set_flags()]
    stand_in.set("hold-shuffle")
    try:
        job = slurm.run("sbatch", *options, script, *own)
        wait_for(lambda: (tmp_path / "store-training/main/logs/shuffle.log").exists(), "the first shuffle")
        (signal,) = re.findall(r"#SBATCH --signal=B:(\w+)@", script.read_text())
        slurm.run("scancel", "--batch", "--signal", signal, job)
        wait_for(lambda: (slurm.job(job)["JobState"], slurm.job(job)["Restarts"]) == ("PENDING", "1"), "a requeue")
        assert "main: 0 nets" in output.read_text()
        stand_in.set("hold-shuffle", False)
        slurm.restart_early(job)
        ended = slurm.wait_until_ended(job)
    finally:
        print(output.read_text() if output.exists() else "no output")
    assert (ended["JobState"], ended["ExitCode"]) == ("COMPLETED", "0:0") and "main: 2 nets" in output.read_text()
    assert verified(store)["rows"] >= 120
