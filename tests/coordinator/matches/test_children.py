"""What a job's gate and ratings decide, on a real store. The tests commit the results in place of workers."""

import itertools
import json
import math
from functools import partial
from types import SimpleNamespace

import pytest

import katafleet
from katafleet.configs import parse_config
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.matches.children import Children
from katafleet.coordinator.matches.gate import Gate
from katafleet.coordinator.matches.rater import rate_net
from katafleet.coordinator.matches.specs import child_config
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.storage import (
    Batch,
    BrokenNet,
    GameResult,
    Holder,
    JobReader,
    Jobs,
    JobSnapshot,
    Lane,
    Tally,
    current_net,
    open_store,
    reconcile,
    withdraw_net,
)
from katafleet.storage.lanes.progress import Progress
from katafleet.storage.positions import read_positions
from katafleet.worker.games.start_positions import StartPositions, with_room_for
from tests.match_nets import gate_file, put_net, sound_net
from tests.position_files import position_line
from tests.support import in_process


class Run:
    """A job with a coordinator that starts anew for every step, so that all it knows must be in the store."""

    def __init__(self, folder, **options):
        self.models, self._clock = folder / "models", itertools.count(10**9)
        self.add("a")
        self.url = str(folder / "store")
        katafleet.submit(self.url, "main", model=self.models, **options)
        self.store = open_store(self.url)
        self.jobs = Jobs(self.store)
        self.job, self.seconds = self.jobs.find("main"), 0
        self.step()

    def add(self, *names):
        for name in names:
            put_net(self.models, name, sound_net(name), next(self._clock))

    def step(self, blocked=()):
        """Returns the net in play."""
        store, job, feed = self.store, self.job, NetFeed(str(self.models))
        for _ in range(2):  # one turn acts on a verdict, and the next starts a gate
            snapshots = JobReader(store).read_all()
            children, job = Children(store, snapshots[1:], blocked), snapshots[0].job
            feed.poll()
            progress = Progress.closed(0, 10 * self.seconds, self.seconds, Tally())
            feed.announce(store, job, progress, job.spec.gate and partial(Gate(store).admit, job, children))
            rate_net(store, JobSnapshot(job, progress, current_net(store, job.id)), children)
        return current_net(store, job.id).name

    def children(self):
        return [job for job in self.jobs.all() if job.spec.parent]

    def nets(self):
        return ["".join(net.name for net in job.spec.match.nets) for job in self.children()]

    def play(self, elos, seconds=0):
        """Finish the last match, with the scores that these ratings give."""
        job = self.children()[-1]
        pairs, nets, results = parse_config(job.spec.config_text).match.pairs, job.spec.match.nets, []
        for black, white in pairs:
            games = job.spec.games // len(pairs)
            won = round(games / (1 + 10 ** ((elos[nets[black].name] - elos[nets[white].name]) / 400)))
            for winner in "W" * won + "B" * (games - won):
                results.append(GameResult(black=black, white=white, winner=winner, white_points=float(winner == "W")))
        lane = Lane.take(self.store, job, Holder.new(), 60)
        lane._taken_at -= seconds
        lane.claim(len(results))
        shard = SimpleNamespace(net_name="", npz=None, sgfs=job.uid.encode(), games=len(results), rows=0)
        lane.commit(Batch(list(lane.arrivals()), [shard], results=results), release=True)
        reconcile(self.store, job.id)

    def status(self):
        return next(job for job in katafleet.status(self.url).jobs if job.name == "main")


@pytest.fixture
def gated(tmp_path):
    return Run(tmp_path, gate=gate_file(tmp_path / "gate.cfg"))


def test_a_net_plays_only_after_it_has_passed_and_gets_one_try(gated):
    gated.add("b")
    assert (gated.step(), gated.nets()) == ("a", ["ab"])
    gated.play({"a": 0, "b": -100})
    assert (gated.step(), gated.nets()) == ("a", ["ab"])
    assert gated.status().gates_failed == 1

    gated.add("c")
    gated.step()
    gated.add("d", "e")
    assert (gated.step(), gated.nets()) == ("a", ["ab", "ac"])
    gated.play({"a": 0, "c": 0})  # a tie passes
    assert (gated.step(), gated.nets()) == ("c", ["ab", "ac", "ce"])
    status = gated.status()
    assert ([gate.verdict for gate in status.gates], status.gates_failed) == (["failed", "passed", "open"], 0)
    assert katafleet.get_job(gated.url, "main/gate-2").verdict == "passed"

    gated.play({"c": 0, "e": -900})
    put_net(gated.models, "b-again", sound_net("b"))
    assert (gated.step(), len(gated.nets())) == ("c", 3)


def test_a_net_in_play_that_seems_to_be_absent_lets_no_candidate_through(gated, monkeypatch):
    gated.add("b")
    monkeypatch.setattr("katafleet.coordinator.matches.gate.current_net", lambda *_: None)
    with pytest.raises(katafleet.DamagedObject, match="the net in play is not known"):
        gated.step()
    monkeypatch.undo()
    assert (gated.step(), gated.nets()) == ("a", ["ab"])


def test_a_net_that_is_withdrawn_after_it_passed_does_not_come_back(gated):
    gated.add("b")
    gated.step()
    gated.play({"a": 0, "b": 100})
    assert gated.step() == "b"
    withdraw_net(gated.store, current_net(gated.store, gated.job.id), "it overflows", only_in_fp16=False)
    assert (gated.step(), gated.step(), gated.nets()) == ("a", "a", ["ab"])


def test_a_candidate_whose_baseline_broke_meets_the_last_good_net(gated):
    gated.add("b")
    gated.step()
    gated.play({"a": 0, "b": 100})
    gated.add("c")
    gated.step()
    withdraw_net(gated.store, current_net(gated.store, gated.job.id), "it overflows", only_in_fp16=False)
    reconcile(gated.store, gated.children()[-1].id, BrokenNet(bots=(0,), name="b", reason="it overflows"))
    assert (gated.step(), gated.nets()) == ("a", ["ab", "bc", "ac"])


def test_a_gate_that_is_cancelled_stays_so_and_one_that_cannot_play_gives_way(gated):
    gated.add("b")
    gated.step()
    katafleet.cancel(gated.url, "main/gate-1")
    assert (gated.step(), gated.nets()) == ("a", ["ab"])
    gated.add("c")
    gated.step()
    blocked = [gated.children()[-1].id]
    assert (gated.step(blocked), gated.nets()) == ("a", ["ab", "ac"])
    gated.add("d")
    assert (gated.step(blocked), gated.nets()) == ("a", ["ab", "ac", "ad"])


def test_a_gate_pauses_and_ends_with_its_job(gated):
    gated.add("b")
    gated.step()
    watch, gate = JobWatch(gated.store, EventLog()), gated.children()[0]
    for act, state, workers in (
        (katafleet.pause, "paused", 0),
        (katafleet.resume, "active", 20),
        (katafleet.cancel, "cancelled", 0),
    ):
        act(gated.url, "main")
        watch.refresh()
        assert (watch.jobs[gate.id].state, watch.jobs[gate.id].useful_workers) == (state, workers)


def test_ratings_keep_to_their_share_and_give_the_curve(tmp_path):
    run, elos = Run(tmp_path, rate_share=0.1), {name: 40 * place for place, name in enumerate("abcdefghijklmnopqrs")}
    for name in list(elos)[1:]:
        run.add(name)
        run.seconds += 500
        assert run.step() == name
        if not run.children()[-1].is_over:
            run.play(elos, seconds=100)
    status = run.status()
    assert run.nets()[:5] == ["ba", "eba", "geb", "igea", "kigb"]
    assert run.seconds / 10 / 0.9 - 200 < 100 * len(run.nets()) <= run.seconds / 10 / 0.9
    assert status.rating_share_used > 0
    for net in status.elo_curve:
        assert abs(net.elo - elos[net.name]) <= net.elo_error / 2  # the scores are exact, but for rounding to games
        assert (net.rows, net.gpu_hours) == (elos[net.name] * 125, pytest.approx(elos[net.name] * 12.5 / 3600))
    assert [net.elo_error > 0 for net in status.elo_curve] == [False] + [True] * len(run.nets())

    rated = json.loads(in_process("rate", run.url, "--job", "main", "--json", "--prior-games", 0).stdout)["players"]
    assert [it["name"] for it in rated] == [net.name for net in reversed(status.elo_curve)]
    assert math.isclose(rated[0]["elo"] - rated[-1]["elo"], status.elo_curve[-1].elo, abs_tol=5)


def test_a_jobs_matches_run_where_and_on_the_boards_that_it_does(tmp_path):
    overrides = ["bSizes=7", "accelerators=MI300X", "useFP16=false", "commitSeconds=7"]
    spec = Run(tmp_path, overrides=overrides, gate=gate_file(tmp_path / "g.cfg", commitSeconds=9), rate=True).job.spec
    gate, rating = child_config(spec, spec.gate), child_config(spec, spec.rate)
    assert (gate.frame, gate.fleet.commit_seconds, rating.frame, rating.fleet.commit_seconds) == (5, 9, 7, 7)
    for config in (gate, rating):
        assert (config.fleet.accelerators, config.evaluator.use_fp16) == (("MI300X",), False)


def test_the_gate_preset_follows_the_jobs_boards_and_rules_unless_told_otherwise(tmp_path):
    run = Run(tmp_path, overrides=["bSizes=7", "koRules=SIMPLE", "hasButtons=true", "scoringRules=AREA"], gate="gate")

    def gate_keys():
        texts = parse_config(katafleet.show_job(run.url, "main").gate["config"]).texts()
        return [texts[key] for key in ("bSizes", "koRules", "hasButtons")]

    assert gate_keys() == ["7", "SIMPLE", "true"]
    katafleet.change(run.url, "main", overrides=["bSizes=5"])
    run.add("b")
    run.step()
    assert (gate_keys()[0], parse_config(run.children()[0].spec.config_text).frame) == ("5", 5)
    (tmp_path / "ko.cfg").write_text("koRules = POSITIONAL")
    katafleet.change(run.url, "main", gate=["gate", tmp_path / "ko.cfg"])
    assert gate_keys() == ["5", "POSITIONAL", "true"]
    (tmp_path / "own.cfg").write_text("numGamesPerGating = 10\nbSizes = 9\nhasButtons = false")
    katafleet.change(run.url, "main", gate=tmp_path / "own.cfg")
    assert gate_keys()[::2] == ["9", "false"]


def test_gates_and_rating_matches_get_their_openings_from_the_store(tmp_path):
    (folder := tmp_path / "openings").mkdir()
    (folder / "a.startposes.txt").write_text(position_line())
    (folder / "b.sgf").write_text("(;SZ[9];B[cc];W[dd])")
    (tmp_path / "keys.cfg").write_text(
        f"hintPosesProb = 1\nhintPosesDir = {folder}\nstartPosesProb = 0.5\nstartPosesFromSgfDir = {folder}"
    )
    configs = ["gate", tmp_path / "keys.cfg"]
    run = Run(tmp_path, overrides=["bSizes=9"], gate=configs, rate_config=configs)
    folder.rename(tmp_path / "elsewhere")
    katafleet.change(run.url, "main", overrides=["bSizes=7"], gate_win_prop=0)
    run.add("b")
    run.step()
    run.play({"a": 0, "b": 100})
    run.step()
    assert [job.spec.purpose for job in run.children()] == ["gate", "rating"]
    for job in run.children():
        starts = StartPositions.from_bytes(read_positions(run.store, job.spec.positions))
        assert (len(starts.from_files), with_room_for(parse_config(job.spec.config_text), starts).frame) == (1, 9)

    with pytest.raises(katafleet.InputError, match="give --positions-on-nodes"):
        katafleet.change(run.url, "main", gate=configs)
    katafleet.change(run.url, "main", gate=configs, positions_on_nodes=True)
    assert run.jobs.find("main").spec.gate.positions is None


def test_job_set_adds_changes_and_removes_gating_and_rating_and_job_show_shows_them(tmp_path):
    run, gate = Run(tmp_path), gate_file(tmp_path / "gate.cfg")

    def job(command, *flags):
        result = in_process("job", command, "main", "--store", run.url, *flags)
        return result.stdout + result.stderr

    assert "--gate-win-prop needs --gate" in job("set", "--gate-win-prop", 0.6)
    job("set", "--gate", gate, "--rate")
    job("set", "--gate-win-prop", 0.6, "--rate-share", 0.2)
    assert "gate: a new net needs 0.6 of the points in 20 games\nrating: 600 games for a net, in 0.2 of" in job("show")
    assert "--gate from a win prop of 0.5 to a win prop of 0.6" in job("show")
    run.add("b")
    assert (run.step(), run.nets()) == ("a", ["ab"])
    assert "one of --gate and --no-gate" in job("set", "--gate", gate, "--no-gate")
    job("set", "--no-gate")
    assert (run.step(), [it.state for it in run.children()]) == ("b", ["cancelled", "active"])
    job("set", "--no-rate")
    shown = json.loads(job("show", "--json"))
    assert (shown["gate"], shown["rate"], run.children()[1].state) == (None, None, "cancelled")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": "gate", "model": None}, "needs a --model"),
        ({"rate": True, "model": None}, "needs a --model"),
        ({"gate": "quick"}, "numGamesPerGating is not set"),
        ({"config": "gate"}, "give it as --gate"),
        ({"gate_win_prop": 0.6}, "needs --gate"),
        ({"gate": "gate", "gate_win_prop": math.nan}, "from 0 to 1"),
        ({"rate_share": 5}, "such as 0.05"),
        ({"config": "match", "model": None}, "set nnModelFile0"),
        ({"config": "match", "overrides": ["nnModelFile=/dev/null"]}, "--model is for selfplay"),
    ],
)
def test_bad_input_is_refused_before_a_store_is_made(tmp_path, options, message):
    with pytest.raises(katafleet.InputError, match=message):
        katafleet.submit(tmp_path / "store", "main", **{"model": tmp_path} | options)
    assert not (tmp_path / "store").exists()


def test_a_trainers_nets_are_rated_ever_less_often_as_its_rows_grow(tmp_path):
    run = Run(tmp_path, rate_share=0.9)
    katafleet.change(run.url, "main", model="trainer://")
    for name, run.seconds in (("b", 1000), ("c", 1005), ("d", 1010)):
        run.add(name)
        run.step()
        if not run.children()[-1].is_over:
            run.play(dict.fromkeys("abcd", 0))
    assert run.nets() == ["ba", "dba"]
