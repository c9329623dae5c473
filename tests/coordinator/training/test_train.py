"""`katafleet train` from end to end, in real processes that are killed at each stage.

Set `KATAGO_CHECKOUT` to a checkout of KataGo to run it with the real scripts too, which takes some minutes.
"""

import json
import os
import signal
from contextlib import ExitStack, suppress

import psutil
import pytest

import katafleet
from katafleet.storage import JobReader, open_store
from tests.coordinator.clusters import Katafleet, descendants, is_running, wait_for
from tests.coordinator.fleet import set_flags, settings, verified
from tests.coordinator.training.stand_in import KATAGO
from tests.match_nets import gate_file

SCRIPTS = {"shuffle": "shuffle.py", "train": "train.py", "export": "export_model_pytorch.py"}
SMALL = ["--min-rows", 40, "--max-window", 120, "--samples-per-row", 4, "--json"]
TRAINER_FLAGS = ["--", "-batch-size", 8, "-samples-per-epoch", 160]


def snapshot_of(url):
    with suppress(katafleet.InputError):  # until the job is there
        return JobReader(open_store(url)).find("main")


def process_at(command, url, stage, is_real):
    """The script that is at work in this stage, once there is one."""

    def found():
        assert command.process.poll() is None
        for process in descendants(command.process.pid):
            with suppress(psutil.Error):
                is_script = any(word.endswith(f"/{SCRIPTS[stage]}") for word in process.cmdline()[1:])
                if is_script and is_running(process) and is_at_work(process):
                    return process
        return None

    def is_at_work(process):
        """Two of the scripts start early, and wait. The record may still be that of a command that was killed."""
        # KataGo's export is too quick to catch, so its process is taken as it waits for the epoch.
        phase = {"train": "training", "export": "training" if is_real else "exporting"}.get(stage)
        record = snapshot_of(url).trainer
        return not phase or (record.phase == phase and record.time > process.create_time() + 1)

    return wait_for(found, f"the stage {stage}")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("scripts", "where"),
    [
        pytest.param("stand-in", "folder", marks=pytest.mark.slow),
        pytest.param("stand-in", "fleet on S3", marks=pytest.mark.slow),
        ("real", "folder"),
        ("real", "fleet on S3"),
    ],
)
def test_the_loop_carries_on_after_a_kill_at_each_stage_and_a_failed_gate(scripts, where, stand_in, tmp_path, request):
    if (katago := KATAGO if scripts == "stand-in" else os.environ.get("KATAGO_CHECKOUT")) is None:
        pytest.skip("KataGo's scripts are not packaged: set KATAGO_CHECKOUT")
    url = str(tmp_path / "store") if where == "folder" else request.getfixturevalue("s3_url")
    gate = ["--gate", gate_file(tmp_path / "gate.cfg"), "--gate-win-prop", 1]
    selfplay = ["--store", url, "--no-ray", "--backend", "onnxruntime", "--rows-per-net", 20, *gate, *set_flags()]
    own = selfplay if where == "folder" else ["--store", url, "--job", "main"]

    def train(*more):
        arguments = ["--katago", katago, "--dir", tmp_path / "training", *own, *SMALL, *more, *TRAINER_FLAGS]
        return Katafleet(tmp_path, "train", *arguments)

    with ExitStack() as stack:
        if where != "folder":
            job = ["--name", "main", "--model", "trainer://", "--rows", 10**9]
            fleet = stack.enter_context(Katafleet(tmp_path, "run", *job, *selfplay))
            wait_for(lambda: snapshot_of(url), "the job")
        for stage in SCRIPTS:
            stand_in.set(f"hold-{stage}")
            with train() as command:
                first = process_at(command, url, stage, scripts == "real")
                first.kill()
                command.wait_until_it_says("was killed by signal 9, and is started again")
                second = process_at(command, url, stage, scripts == "real")
                command.process.kill()
                wait_for(lambda: not is_running(second), "the script to end with its command")  # noqa: B023
            stand_in.set(f"hold-{stage}", False)

        with train() as command:
            wait_for(lambda: any(it.verdict == "failed" for it in katafleet.list_jobs(url)), "a failed gate")
            nets = snapshot_of(url).trainer.learning.nets
            wait_for(lambda: snapshot_of(url).trainer.learning.nets > nets, "a net after the failed gate")
            children = descendants(command.process.pid)
            command.process.send_signal(signal.SIGTERM)
            status, output = command.end()
            assert status == 0 and not any(map(is_running, children))
        if where != "folder":
            assert fleet.end(signal.SIGTERM)[0] == 0

    summary, snapshot = json.loads(output), snapshot_of(url)
    assert summary["nets"] >= 3 and snapshot.net.name.startswith("b2c16-") and snapshot.trainer.phase == "stopped"
    assert not snapshot.progress.held_lanes()
    assert len(list(tmp_path.glob("training/nets/*/model.bin.gz"))) == summary["nets"]
    # No epoch was trained twice into the checkpoint. KataGo's trainer rounds each to whole files.
    assert summary["samples"] == pytest.approx(160 * summary["nets"], rel=0 if scripts == "stand-in" else 0.3)
    assert verified(url)["rows"] >= 40 * summary["nets"]


def test_the_api_trains_in_a_folder_of_its_own(stand_in, tmp_path):
    options = {"katago": KATAGO, "overrides": settings(), "min_rows": 40, "no_ray": True, "backend": "onnxruntime"}
    summary = katafleet.train(tmp_path / "run1", nets=2, **options)
    assert (summary.nets, summary.folder) == (2, str(tmp_path / "run1-training/main"))
    assert summary.net.endswith("model.bin.gz") and summary.policy_loss == pytest.approx(3 * 0.9**2)
    with pytest.raises(katafleet.InputError, match="has trained for another job or store"):
        katafleet.train(tmp_path / "run2", dir=summary.folder, **options)
