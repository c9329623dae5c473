"""The trainer's side beside a fleet on a fake clock. The scripts are stand-ins, whose work takes no fake time."""

import io
import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

import katafleet
from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.coordinator.dashboard.metrics import exposition
from katafleet.coordinator.reporting.store_reading import StoreReader
from katafleet.coordinator.training import scripts
from katafleet.coordinator.training.options import TrainOptions
from katafleet.coordinator.training.scripts import Script, ScriptFailed
from katafleet.coordinator.training.session import Plan, training
from katafleet.coordinator.training.trainer import Trainer
from katafleet.storage import JobReader, StoreUnavailable, keys
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.mirror.upkeep import KEEP_SLACK
from katafleet.storage.nets.announcements import announced_nets
from tests.coordinator.fake_cluster import KEYS
from tests.coordinator.fake_engine import LONG, pack_fake_batch
from tests.coordinator.training.stand_in import KATAGO
from tests.match_nets import gate_file, put_net, sound_net
from tests.support import in_process

pytestmark = pytest.mark.slow

EPOCH_ROWS, EPOCH_SAMPLES = 100, 400
OVERSHOOT = 3 * KEYS["gamesInFlight"] * LONG
"""The rows that one worker can finish between two looks at the store."""


def _pack_real_arrays(*arguments):
    """The mirror joins the files, so they must be arrays."""
    batch, rest = pack_fake_batch(*arguments)

    def with_array(shard):
        np.savez(buffer := io.BytesIO(), rows=np.zeros(shard.rows))
        return replace(shard, npz=shard.npz and buffer.getvalue())

    return replace(batch, shards=list(map(with_array, batch.shards))), rest


class Lab:
    def __init__(self, fleet, stand_in, folder):
        self.fleet, self.stand_in, self.folder = fleet, stand_in, folder
        self.until, self.sleep = fleet.until, fleet.clock.sleep
        self._stack, self.running = ExitStack(), None
        fleet.cluster.add_node()
        self.serving = fleet.serve()

    def submit(self, keys=None, **options):
        overrides = [f"{key}={value}" for key, value in (KEYS | (keys or {})).items()]
        katafleet.submit(self.fleet.url, "main", overrides=overrides, **{"model": "trainer://"} | options)

    def start(self, **options):
        flags = ["-samples-per-epoch", str(EPOCH_SAMPLES), "-batch-size", "8"]
        given = {"folder": str(self.folder), "samples_per_row": 4, "min_rows": 100, "trainer_flags": flags} | options
        job = self.fleet.jobs.find("main")
        plan = Plan.check(TrainOptions(str(KATAGO), **given), config_of(job.spec.config_text), self.fleet.url, "main")
        self.running = self._stack.enter_context(training(plan, self.fleet.store, job, lambda: False))

    def stop(self):
        self._stack.close()

    def fails(self):
        self.until(lambda: self.running.has_ended)
        with pytest.raises(ScriptFailed) as error:
            self.stop()
        return str(error.value)

    @property
    def snapshot(self):
        return JobReader(self.fleet.store).find("main")

    @property
    def nets(self):
        return self.running.summary(self.fleet.store).nets

    @property
    def checkpoint(self):
        return json.loads((self.folder / "train/checkpoint.ckpt").read_text())

    def shown(self):
        return self.fleet.shown(self.snapshot.job)

    def until_nets(self, count):
        self.until(lambda: self.running.failure or self.nets >= count)
        assert not self.running.failure

    def until_training(self):
        self.until(lambda: self.snapshot.trainer.phase == "training")

    def played_nets(self):
        return [net.name for net in announced_nets(self.fleet.store, 1)]


@pytest.fixture
def lab(fake_fleet, stand_in, tmp_path, monkeypatch):
    poll_script, poll_trainer = Script.poll, Trainer.poll

    def until_ended(script, **options):
        name = {"the shuffler": "shuffle", "the exporter": "export"}.get(script._label)
        if name and script.is_running and not stand_in.has(f"hold-{name}"):
            script._process.wait()
        return poll_script(script, **options)

    def until_ready(trainer):
        poll_trainer(trainer)
        while trainer.script.is_running and not (trainer.is_ready or is_held(trainer)):
            poll_trainer(trainer)

    def is_held(trainer):
        return trainer.is_training and (stand_in.has("hold-train") or stand_in.has("hold-save"))

    monkeypatch.setattr(Script, "poll", until_ended)
    monkeypatch.setattr(Trainer, "poll", until_ready)
    monkeypatch.setattr("katafleet.worker.lane.spool.pack_batch", _pack_real_arrays)
    lab = Lab(fake_fleet, stand_in, tmp_path / "training")
    yield lab
    lab.stop()


def test_each_new_row_earns_its_samples_though_the_mirror_drops_old_ones(lab, stand_in):
    lab.submit()
    lab.start(max_window=250, nets=10)
    lab.until(lambda: lab.running.has_ended)
    lab.stop()
    epochs = stand_in.work("train")
    assert (len(epochs), lab.nets, lab.checkpoint["samples"]) == (10, 10, 10 * EPOCH_SAMPLES)
    for number, epoch in enumerate(epochs, 1):
        assert number * EPOCH_ROWS <= epoch["rows"] < number * EPOCH_ROWS + OVERSHOOT
    assert stand_in.work("shuffle")[-1]["dropped"] > 500
    assert not any("random" in source for source in epochs[-1]["sources"])
    assert len(lab.played_nets()) >= 9


def test_an_epoch_grows_with_the_rows_that_there_are_and_needs_no_new_trainer(lab, stand_in):
    lab.submit()
    stand_in.set("hold-train")
    lab.start(trainer_flags=["-batch-size", "8"])
    lab.until(lambda: lab.snapshot.rows > 6 * EPOCH_ROWS)
    stand_in.set("hold-train", False)
    lab.until_nets(5)
    epochs = stand_in.work("train")
    assert epochs[1]["samples"] > 3 * epochs[0]["samples"] and epochs[1]["samples"] > 2 * epochs[3]["samples"]
    assert stand_in.work("shuffle")[1]["min_rows"] > 3 * EPOCH_ROWS  # the window has all the new rows
    assert len({epoch["process"] for epoch in epochs}) == 1
    for count, epoch in enumerate(epochs, 1):  # each row has earned its samples, to within a file and a commit
        assert -40 <= 4 * epoch["rows"] - sum(it["samples"] for it in epochs[:count]) < 4 * OVERSHOOT


def test_a_small_window_is_shuffled_on_all_the_scripts_cores(lab, stand_in, monkeypatch):
    monkeypatch.setattr("katafleet.coordinator.training.loop.available_cores", lambda: 8)
    lab.submit()
    lab.start()
    lab.until_nets(1)
    assert stand_in.work("shuffle")[0]["group"] == EPOCH_ROWS // 4


def test_the_next_shuffle_runs_while_the_trainer_saves(lab, stand_in):
    lab.submit()
    stand_in.set("hold-save")
    lab.start(trainer_flags=["-batch-size", "8"])
    lab.until(lambda: len(stand_in.work("train")) == 1)
    lab.until(lambda: len(stand_in.work("shuffle")) == 2)
    assert lab.snapshot.rows < lab.snapshot.trainer.row_limit and lab.nets == 0


@pytest.mark.parametrize(("first_epoch_seconds", "epochs_played"), [(0, 3), (200, 4)])
def test_a_shuffle_waits_for_newer_rows_while_it_will_be_in_time(lab, stand_in, first_epoch_seconds, epochs_played):
    lab.submit()
    stand_in.set("hold-train")
    stand_in.set("hold-export")
    lab.start()
    lab.until_training()
    lab.sleep(first_epoch_seconds)
    stand_in.set("hold-train", False)
    lab.until(lambda: lab.snapshot.trainer.phase == "exporting")
    stand_in.set("hold-train")
    stand_in.set("hold-export", False)
    lab.until(lambda: len(stand_in.work("shuffle")) == 3)
    assert (lab.nets, lab.snapshot.rows // EPOCH_ROWS) == (1, epochs_played)


def test_an_exporter_that_dies_while_it_waits_is_replaced(lab, stand_in, caplog):
    lab.submit()
    stand_in.set("hold-train")
    lab.start()
    lab.until_training()
    lab.running._loop._exporter.script._process.kill()
    stand_in.set("hold-train", False)
    lab.until_nets(2)
    assert caplog.text.count("the exporter was killed by signal 9") == 1


def test_the_first_epoch_does_not_wait_for_a_full_engine(lab, stand_in, monkeypatch):
    monkeypatch.setattr("katafleet.worker.lane.committer.MIN_GAMES_FOR_TRAINER", 2)
    lab.submit({"gamesInFlight": 16})
    lab.start()

    def live_games():
        return sum(worker.live_games for node in lab.serving.coordinator.status().nodes for worker in node.workers)

    lab.until(live_games)
    assert live_games() < 8
    lab.until(lambda: live_games() == 16)
    assert lab.nets > 0


def test_a_trainer_that_is_ahead_waits_for_no_commit_interval(lab):
    lab.submit({"commitSeconds": 600, "laneTimeoutSeconds": 1200, "modelPollSeconds": 600})
    lab.start()
    lab.until(lambda: lab.shown().trainer.waiting == "trainer")
    assert lab.shown().training.startswith("its trainer waits for ")
    lab.fleet.until(lambda: len(lab.played_nets()) > 3, limit=200)


def test_a_fleet_that_is_ahead_frees_its_gpus_and_then_plays_on(lab, stand_in):
    lab.submit()
    lab.sleep(60)
    assert (lab.snapshot.rows, lab.shown().outlook) == (0, "waits for `katafleet train`")
    stand_in.set("hold-train")
    lab.start()
    lab.sleep(300)
    shown = lab.shown()
    assert (shown.outlook, shown.trainer.waiting, lab.fleet.cluster.actors()) == (
        "waits for its trainer",
        "selfplay",
        [],
    )
    assert 3 * EPOCH_ROWS <= shown.rows < 3 * EPOCH_ROWS + OVERSHOOT
    assert shown.saved_games and not any(lab.fleet.cluster.demand.values())
    stand_in.set("hold-train", False)
    lab.until_nets(6)
    assert stand_in.work("train")[1]["rows"] == shown.rows  # it was shuffled with all that the fleet had made
    assert len(seeds := lab.fleet.seeds("main/")) == len(set(seeds))


def test_a_small_row_cap_and_failing_gates_never_make_both_sides_wait(lab, tmp_path):
    lab.submit(rows_per_net=10, gate=gate_file(tmp_path / "gate.cfg", numGamesPerGating=8), gate_win_prop=0.9)
    lab.start()
    lab.until_nets(8)
    random, first = lab.played_nets()  # the first trained net has no gate
    assert random == "random" and first.startswith(f"b2c16-s{EPOCH_SAMPLES}-")
    assert lab.shown().gates_failed >= 2


def test_retracted_rows_leave_the_running_epoch_and_hold_nothing_up(lab, stand_in):
    lab.submit()
    lab.start()
    lab.until_nets(2)
    stand_in.set("hold-train")
    lab.until_training()
    nets = lab.nets
    assert katafleet.retract(lab.fleet.url, net="random", yes=True).rows >= EPOCH_ROWS
    lab.sleep(5)
    stand_in.set("hold-train", False)
    lab.until_nets(nets + 3)
    assert not any("random" in source for epoch in stand_in.work("train")[nets:] for source in epoch["sources"])
    assert lab.checkpoint["samples"] == lab.nets * EPOCH_SAMPLES


def test_a_window_that_was_pruned_and_lost_is_played_again(lab):
    lab.submit()
    lab.start(min_rows=400)
    lab.until_nets(3)
    lab.stop()
    lab.until(lambda: not lab.fleet.cluster.actors())
    katafleet.prune(lab.fleet.url, job="main", yes=True)
    shutil.rmtree(lab.folder / "mirror")
    rows, nets = lab.snapshot.rows, lab.nets
    lab.start(min_rows=400)
    lab.until_nets(nets + 1)
    assert lab.snapshot.rows >= rows + 400


def test_a_store_that_is_put_back_needs_only_a_new_mirror(lab):
    lab.submit()
    lab.start()

    def stop_after(nets):
        lab.until_nets(nets)
        lab.stop()
        lab.until(lambda: not lab.fleet.cluster.actors() and lab.snapshot.state == "capped")

    stop_after(1)
    backup = lab.fleet.store.objects.copy()
    lab.start()
    stop_after(6)
    lab.serving.kill()
    lab.fleet.store.objects = backup
    lab.fleet.serve()
    lab.start()
    lab.until(lambda: lab.running.has_ended)
    with pytest.raises(InputError, match="Move or delete that folder"):
        lab.stop()
    shutil.rmtree(lab.folder / "mirror")
    rows, nets = lab.snapshot.rows, lab.nets
    lab.start()
    lab.until_nets(nets + 1)
    assert lab.snapshot.rows < rows + EPOCH_ROWS + OVERSHOOT  # the lost rows need not be made up first
    assert lab.checkpoint["samples"] == lab.nets * EPOCH_SAMPLES


def test_an_outage_of_the_store_only_delays_the_loop(lab, monkeypatch):
    def refuse(*arguments):
        raise StoreUnavailable("the store is down")

    lab.submit()
    lab.start()
    lab.until_nets(2)
    with monkeypatch.context() as outage:
        for method in ("get", "exists", "put", "put_if_absent", "delete", "move", "list"):
            outage.setattr(lab.fleet.store, method, refuse)
        lab.sleep(120)
    lab.until_nets(6)
    lab.until(lambda: len(lab.played_nets()) >= 6)


@pytest.mark.parametrize("stage", ["train", "save", "export"])
def test_an_epoch_that_a_stop_cuts_short_counts_once(lab, stand_in, stage):
    lab.submit()
    lab.start()
    lab.until_nets(1)
    stand_in.set(f"hold-{stage}")
    lab.until(lambda: lab.snapshot.trainer.phase == ("exporting" if stage == "export" else "training"))
    lab.stop()
    assert lab.shown().trainer.state == "stopped"
    stand_in.set(f"hold-{stage}", False)
    lab.start(nets=3)
    lab.until(lambda: lab.running.has_ended)
    assert (lab.nets, lab.checkpoint["samples"]) == (3, 3 * EPOCH_SAMPLES)
    if stage == "export":  # what was trained is kept
        assert len(stand_in.work("train")) == 3


@pytest.mark.parametrize("script", ["shuffle", "train", "export"])
def test_a_script_that_keeps_failing_ends_the_command_with_its_last_lines(lab, stand_in, script, caplog):
    lab.submit()
    lab.start()
    lab.until_nets(1)
    stand_in.set(f"crash-{script}")
    assert lab.fails().endswith(f"the stand-in's {script} is out of memory")
    assert caplog.text.count("is started again") == scripts.MAX_FAILURES - 1
    assert "its trainer failed" in lab.shown().note and "5 times in a row" in lab.shown().note
    stand_in.set(f"crash-{script}", False)
    lab.start()
    lab.until_nets(3)
    assert lab.checkpoint["samples"] == lab.nets * EPOCH_SAMPLES


@pytest.mark.parametrize("good_nets", [0, 2])
def test_a_loss_that_is_not_finite_ends_the_command_and_is_undone(lab, stand_in, good_nets):
    lab.submit()
    lab.start()
    lab.until_nets(good_nets)
    stand_in.set("nan")
    message = lab.fails()
    assert "loss is nan" in message and message.endswith("loss = nan")
    assert len(lab.played_nets()) <= 1 + good_nets == 1 + len(list((lab.folder / "nets").iterdir()))
    stand_in.set("nan", False)
    lab.start()
    lab.until_nets(good_nets + 1)
    assert lab.checkpoint["loss"] == pytest.approx(3 * 0.9**lab.nets)


def test_a_trainer_that_hangs_is_replaced(lab, stand_in, monkeypatch, caplog):
    monkeypatch.setattr(scripts, "SILENT_SECONDS", 60)
    lab.submit()
    stand_in.set("hold-train")
    lab.start()
    lab.until(lambda: "has printed nothing" in caplog.text)
    stand_in.set("hold-train", False)
    lab.until_nets(1)


def test_the_space_that_a_run_takes_is_bounded(lab, monkeypatch):
    monkeypatch.setattr(scripts, "MAX_LOG_BYTES", 2000)
    monkeypatch.setattr("katafleet.coordinator.training.housekeeping._PRUNE_SECONDS", 60)
    lab.submit()
    lab.start(max_window=200, keep_nets=4, prune_days=90 / 86_400)
    lab.until_nets(20)
    katafleet.pause(lab.fleet.url, "main")
    lab.sleep(15)
    kept = [path.name for path in (lab.folder / "nets").iterdir()]
    assert len(kept) <= 4 + 3 and lab.snapshot.net.name in kept  # the job needs its three newest
    assert 3 <= len(list(lab.fleet.store.list(keys.NETS))) <= len(kept)
    files = [len(np.load(path)["rows"]) for path in lab.folder.glob("mirror/**/*.npz")]
    assert 200 <= sum(files) <= 200 * (1 + KEEP_SLACK) + max(files)  # it drops only whole files
    assert len(list(lab.folder.glob("scratch/epochs/*"))) <= 3
    assert max(path.stat().st_size for path in lab.folder.glob("logs/*")) < 4000
    assert 0 < len(lab.fleet.seeds("main/")) < lab.snapshot.games / 2


def test_an_untrained_net_never_replaces_a_trained_one(lab, tmp_path):
    put_net(tmp_path / "models", "strong", sound_net("strong"))
    lab.submit(model=tmp_path / "models")
    lab.until(lambda: lab.snapshot.rows > 1000)
    with pytest.raises(InputError, match=r"has the net strong, and .* has no checkpoint"):
        lab.start()
    with pytest.raises(InputError, match="is not a file"):
        lab.start(trainer_flags=["-initial-checkpoint", "mistyped.ckpt"])
    assert not lab.snapshot.job.spec.has_trainer

    (tmp_path / "strong.ckpt").write_text(json.dumps({"samples": 10**9, "loss": 1}))
    lab.start(trainer_flags=["-initial-checkpoint", str(tmp_path / "strong.ckpt")])
    lab.until(lambda: lab.snapshot.net.name.startswith("net-s100000"))
    assert "random" not in lab.played_nets()
    with pytest.raises(InputError, match=r"another `katafleet train` on .* is the trainer of main"):
        lab.start(folder=str(tmp_path / "other"))
    lab.stop()
    with pytest.raises(InputError, match="has no checkpoint"):
        lab.start(folder=str(tmp_path / "other"))
    with pytest.raises(InputError, match="trains a net"):
        lab.start(model_kind="b6c96")


def test_a_rollback_by_job_set_stands_until_it_is_undone(lab, tmp_path, caplog):
    lab.submit()
    lab.start()
    lab.until_nets(2)
    put_net(tmp_path / "models", "old", sound_net("old"))
    katafleet.change(lab.fleet.url, "main", model=tmp_path / "models")
    lab.sleep(10)
    lab.stop()
    lab.start()
    lab.until_nets(lab.nets + 2)
    assert lab.snapshot.net.name == "old" and "ignores this trainer" in caplog.text
    katafleet.change(lab.fleet.url, "main", model="trainer://")
    lab.until(lambda: lab.snapshot.net.name != "old")
    katafleet.cancel(lab.fleet.url, "main")
    lab.until(lambda: lab.running.has_ended)


def test_a_lost_record_or_net_is_written_again(lab):
    lab.submit()
    lab.start()
    lab.until_nets(2)
    katafleet.pause(lab.fleet.url, "main")
    lab.sleep(30)
    net = keys.net(lab.snapshot.net.sha256)
    lab.fleet.store.put(keys.trainer(1), b"damaged")
    lab.fleet.store.delete(net)
    lab.until(lambda: lab.snapshot.trainer and lab.fleet.store.exists(net))


def test_the_status_and_the_metrics_show_the_learning(lab, tmp_path):
    put_net(tmp_path / "anchor", "weak-anchor", sound_net("anchor"))
    rating = gate_file(tmp_path / "rate.cfg", numGamesPerGating=8)
    lab.submit(anchor=tmp_path / "anchor", rate_config=rating, rate_share=0.5)
    lab.start(max_window=300)
    lab.until(lambda: len(lab.shown().elo_curve) >= 4)
    lab.stop()
    shown, nets = lab.shown(), lab.nets
    assert shown.trainer.nets == nets and shown.trainer.samples == nets * EPOCH_SAMPLES
    assert shown.trainer.policy_loss == pytest.approx(3 * 0.9**nets) == 2 * shown.trainer.value_loss
    assert lab.snapshot.device_seconds == lab.snapshot.progress.device_seconds + shown.trainer.seconds
    assert (
        shown.trainer.seconds > 0
        and shown.trainer.samples_per_s > 0
        and shown.trainer.data_age_nets > 0 < shown.trainer.data_age_seconds
    )
    # The job's nets are all equal, and the anchor loses every game.
    assert shown.anchor.name == "weak-anchor" not in [net.name for net in shown.elo_curve]
    assert shown.anchor.elo < -300 and max(abs(net.elo) for net in shown.elo_curve) < 60

    text = in_process("status", "--store", lab.fleet.url).stdout
    for part in ("its trainer stopped", "samples/s; policy loss", "minutes old", "the anchor weak-anchor is at -"):
        assert part in text
    metrics = exposition(StoreReader(lab.fleet.store).read().status(clock.now())).decode()
    assert f'katafleet_trainer_nets_total{{job_name="main"}} {nets}.0' in metrics
    assert 'katafleet_trainer_running{job_name="main"} 0.0' in metrics
    assert 'katafleet_job_anchor_elo{job_name="main"} -' in metrics
