"""Random sequences of commands and gate verdicts, with a crash after any write, against a simple model of a job."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass, replace

import pytest

import katafleet
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.events import EventLog
from katafleet.storage import (
    Batch,
    BotNet,
    GameResult,
    JobReader,
    Jobs,
    announce_net,
    current_net,
    open_store,
    reconcile,
)
from katafleet.storage.data.audit import confirm_games
from tests.match_nets import put_net, sound_net
from tests.storage.doubles import LAPSED, FakeWorker, HookedStore, MemoryStore, match_spec, published, ticket_shard


@dataclass(frozen=True)
class Model:
    """What a user expects of a job. Each game gives one row."""

    state: str = "absent"
    games_wanted: int | None = None
    rows_wanted: int | None = None
    priority: int = 0
    is_gated: bool = True
    games: int = 0
    live: int = 0
    row_cap: int = 0
    gate: str = "none"

    @property
    def is_open(self):
        return self.state not in ("absent", "finished", "cancelled")

    @property
    def is_draining(self):
        return self.state == "draining" or self.games >= (self.rows_wanted or math.inf)

    def settled(self):
        job = replace(self, live=min(self.live, (self.games_wanted or math.inf) - self.games))
        has_rows = job.games >= (job.rows_wanted or math.inf)
        if job.is_open and (job.games == job.games_wanted or (has_rows and not job.live)):
            job = replace(job, state="finished")
        if job.state == "draining" and not job.live:
            job = replace(job, state="drained")
        if job.gate == "open" and not (job.is_open and job.is_gated):
            job = job.after_gate("cancelled")
        return job if job.is_open else replace(job, live=0)

    def after_gate(self, outcome):
        earns_rows = outcome != "passed" and self.is_open
        return replace(
            self, gate=outcome, row_cap=max(self.row_cap, self.games) + ROW_CAP if earns_rows else self.row_cap
        )


ROW_CAP = 6


class Crash(BaseException):
    pass


class Lab:
    """A store, with each action as a method that acts and returns the model that should result."""

    def __init__(self, rng, models):
        self.rng, self.models, self.inner = rng, models, MemoryStore()
        self.store = HookedStore(self.inner, self._hook)
        self.model, self.writes_left = Model(), math.inf

    def _hook(self, request):
        self.writes_left -= request.startswith("reply")
        if self.writes_left <= 0:
            raise Crash

    def submit(self, model):
        end = self.rng.choice([{}, {"games": self.rng.randint(20, 60)}, {"rows": self.rng.randint(20, 60)}])
        after = Model("active", end.get("games"), end.get("rows"), row_cap=ROW_CAP)
        options = {"model": self.models, "gate": "gate", "rows_per_net": ROW_CAP}
        return after if model.state == "absent" else model, lambda: katafleet.submit("", "job", **options, **end)

    def set_end(self, model):
        unit, number = self.rng.choice(["games", "rows"]), max(1, model.games + self.rng.randint(-2, 15))
        number = self.rng.choice([number, number, number, None])
        after = replace(model, **{"games_wanted": None, "rows_wanted": None, f"{unit}_wanted": number})
        is_taken = model.is_open and (number or math.inf) >= model.games
        is_taken |= model.is_open and number == getattr(model, f"{unit}_wanted")
        return after if is_taken else model, lambda: katafleet.change("", "job", **{unit: number or "all"})

    def set_others(self, model):
        priority, is_gated = self.rng.randint(0, 9), self.rng.random() < 0.8
        options = {"priority": priority, "gate": is_gated and "gate", "overrides": [f"maxVisits={100 + priority}"]}
        after = replace(model, priority=priority, is_gated=is_gated)
        return after if model.is_open else model, lambda: katafleet.change("", "job", **options)

    def steer(self, model):
        acts = {"paused": katafleet.pause, "active": katafleet.resume, "draining": katafleet.drain}
        (state,) = self.rng.choices([*acts, "cancelled"], [5, 15, 5, 1])
        act = acts.get(state, katafleet.cancel)
        return replace(model, state=state) if model.is_open else model, lambda: act("", "job")

    def play(self):
        """A worker takes all open games, starts some, finishes some and dies or leaves. Other tests crash workers."""
        model, snapshot = self.model, JobReader(self.inner).read(1)
        assert (snapshot.state == "capped") == (
            model.state == "active" and model.games >= model.row_cap and not model.is_draining
        )
        if snapshot.state not in ("active", "draining"):
            return
        room = 0 if model.is_draining else (model.games_wanted or math.inf) - model.games - model.live
        worker, wanted = (
            FakeWorker(self.inner, snapshot.job, LAPSED),
            0 if model.is_draining else self.rng.randint(0, 8),
        )
        worker.adopt(1000)
        worker.claim(wanted)
        live = model.live + min(wanted, room)
        assert len(worker.moves) == live
        finished = self.rng.randint(0, live)
        worker.play(finish=finished, release=finished == live or self.rng.random() < 0.5, net=snapshot.net)
        self.model = replace(model, games=model.games + finished, live=live - finished)

    def gate(self):
        """Starts a gate, or gives the open one its verdict."""
        jobs, model = Jobs(self.inner), self.model
        if model.gate == "open":
            outcome = self.rng.choice(["passed", "failed", "failed"])
            worker, won = FakeWorker(self.inner, jobs.all()[-1], LAPSED), outcome == "passed"
            (ticket,) = worker.claim(1)
            result = GameResult(black=0, white=1, winner="W" if won else "B", white_points=float(won))
            shard = replace(ticket_shard([10**6 + worker.job.id]), npz=None)
            worker.lane.commit(Batch([ticket], [shard], results=[result]))
            self.model = model.after_gate(outcome)
        elif model.is_open and model.is_gated:
            spec = match_spec(f"job/gate-{len(jobs.all())}", 1, required_share=0.5, parent=1)
            baseline = BotNet(name="net", sha256=current_net(self.inner, 1).sha256)
            jobs.submit(spec.replace(match=spec.match.replace(nets=(baseline, spec.match.nets[1]))))
            self.model = replace(model, gate="open")

    def crashing(self, act):
        """Runs `act` in a process that may die just after any write."""
        self.writes_left = self.rng.choice([math.inf, self.rng.randint(1, 3), self.rng.randint(1, 20)])
        with suppress(Crash, katafleet.InputError):
            act()
        self.writes_left = math.inf

    def observed(self):
        """Lets a coordinator crash and another one run, and returns the job as a model."""
        self.crashing(JobWatch(self.store, EventLog()).refresh)
        watch = JobWatch(self.inner, EventLog())
        for _ in range(3):  # a job ends, then its gate, and then the job shows the allowance
            watch.refresh()
        before = dict(self.inner.objects)
        JobWatch(self.inner, EventLog()).refresh()
        assert self.inner.objects == before, "reconciling is not idempotent"
        if not watch.jobs:
            return Model()
        if not watch.jobs[1].net:
            announce_net(self.inner, 1, "net", b"weights")
        it, *gates = JobReader(self.inner).read_all()
        spec, gate = it.job.spec, "none"
        assert not any(each.problem or (each.job.is_over != each.is_closed) for each in (it, *gates))
        if gates:
            gate = (gates[-1].verdict or "cancelled") if gates[-1].job.is_over else "open"
            assert gate != "open" or gates[-1].priority == spec.priority
        is_gated = spec.gate is not None if not it.job.is_over else self.model.is_gated
        totals = it.progress.games, it.progress.saved_games, it.row_cap
        return Model(it.job.state, spec.games, spec.rows, spec.priority, is_gated, *totals, gate)

    def command(self, choose):
        before, (after, act) = self.model, choose(self.model)
        records = {key for key in self.inner.objects if key.startswith("_fleet/jobs/")}
        self.crashing(act)
        has_written = records != {key for key in self.inner.objects if key.startswith("_fleet/jobs/")}
        # The first write of a record is the whole change. Only a new store has others to write before it.
        self.model = after if has_written or before.state != "absent" else before


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    put_net(folder := tmp_path_factory.mktemp("models"), "net", sound_net("net"))
    return folder


@pytest.mark.parametrize("seed", range(25))
def test_a_job_follows_its_model_through_any_commands_and_crashes(seed, models, monkeypatch, fake_clock):
    lab = Lab(rng := random.Random(seed), models)
    monkeypatch.setattr("katafleet.storage.backends.opening.connect", lambda url: lab.store)
    open_store("", create=True)
    for _ in range(30):
        if lab.model.state == "absent":
            lab.command(lab.submit)
        elif rng.random() < 0.55:
            rng.choice([lab.play, lab.play, lab.gate])()
        else:
            lab.command(rng.choice([lab.set_end, lab.set_end, lab.set_others, lab.steer, lab.steer, lab.submit]))
        lab.model = lab.model.settled()
        assert lab.observed() == lab.model
    if lab.model.is_open:
        games = katafleet.change("", "job", games=lab.model.games + 3).games_wanted
        FakeWorker(lab.inner, reconcile(lab.inner, 1, "active").job).drain()
        assert confirm_games(lab.inner, reconcile(lab.inner, 1).job) == (games, games)
    tickets = published(lab.inner, ".npz")
    assert len(tickets) == len(set(tickets)) == JobReader(lab.inner).read(1).progress.games
