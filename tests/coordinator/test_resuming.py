"""Which job a `run` plays, and under which settings."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

import katafleet
from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.jobs import resuming
from katafleet.coordinator.jobs.drafts import Draft, new_draft
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.coordinator.leadership import LEASE_SECONDS, Leadership
from katafleet.storage import Jobs, JobSpec, keys, open_store, reconcile
from katafleet.storage.jobs.edits import edit_job
from tests.storage.doubles import CONFIG_TEXT, FakeWorker, MemoryStore, force_state, new_job

DEEPER = parse_config(CONFIG_TEXT, ["maxVisits=5000"]).to_text()


def command(name=None, **fields):
    return JobSpec(**{"name": name, "named_run": name is not None, "config_text": CONFIG_TEXT, "games": 9} | fields)


def job_for(store, spec):
    draft = spec if isinstance(spec, Draft) else Draft(spec, parse_config(spec.config_text))
    with resuming.job_for(store, draft) as found:
        return found


def begun(store, spec):
    job, _ = job_for(store, spec)
    player = FakeWorker(store, job)
    player.claim(3)
    player.play(finish=1, release=True)
    return job


def test_a_named_job_is_made_once_and_is_not_played_again():
    store = MemoryStore()
    with ThreadPoolExecutor(4) as tasks:
        found = list(tasks.map(lambda _: job_for(store, command("main")), range(4)))
    assert ({job.id for job, _ in found}, sum(not resumed for _, resumed in found)) == ({1}, 1)
    FakeWorker(store, found[0][0]).drain()
    reconcile(store, found[0][0].id)
    assert [job_for(store, command("main", games=games))[0].state for games in (9, 99)] == ["finished"] * 2
    assert len(Jobs(store).all()) == 1


def test_a_named_run_is_neither_served_nor_taken_for_another_job():
    store = MemoryStore()
    unnamed, named = begun(store, command()), begun(store, command("main"))
    assert (job_for(store, command())[0].id, job_for(store, command("main"))[0].id) == (unnamed.id, named.id)
    submitted, watch = new_job(store, "submitted"), JobWatch(store, EventLog())
    watch.refresh()
    assert list(watch.jobs) == [submitted.id]
    with pytest.raises(InputError, match="`katafleet serve` plays it"):
        job_for(store, command("submitted"))


@pytest.mark.parametrize("name", [None, "main"])
def test_the_same_command_keeps_what_job_set_changed_and_another_changes_only_what_differs(name):
    store = MemoryStore()
    job = begun(store, command(name, model="/old"))
    edit_job(store, job.id, lambda it: it.spec.model_copy(update={"config_text": DEEPER, "model": "/new"}))

    def settings_after(**fields):
        spec = job_for(store, command(name, **fields))[0].spec
        return spec.config_text, spec.model, spec.games

    assert settings_after(model="/old") == (DEEPER, "/new", 9)
    assert settings_after(model="/old", games=5) == settings_after(model="/old", games=5) == (DEEPER, "/new", 5)
    assert settings_after(model="/third", games=5) == (DEEPER, "/third", 5)
    with pytest.raises(InputError, match="plays --model /third"):
        settings_after(games=5)


@pytest.mark.parametrize(("name", "after"), [(None, "active"), ("main", "drained")])
def test_a_late_start_does_not_undo_a_named_jobs_drain(name, after):
    store = MemoryStore()
    job = begun(store, command(name))
    force_state(store, job.id, "draining")
    assert job_for(store, command(name))[0].state == "draining"
    force_state(store, job.id, "drained")
    assert job_for(store, command(name))[0].state == after


def test_racing_runs_share_one_job():
    store = MemoryStore()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: job_for(store, command()), range(4)))
    assert sorted((job.id, resumed) for job, resumed in results) == [(1, False), (1, True), (1, True), (1, True)]


def test_a_run_resumes_a_paused_job_with_its_seed_and_then_starts_anew():
    store = MemoryStore()
    first = begun(store, command(seed=3))
    reconcile(store, first.id, "paused")
    again, resumed = job_for(store, command(model="/nets"))
    assert (resumed, again.id, again.state, again.seed, again.spec.model) == (True, 1, "active", 3, "/nets")
    FakeWorker(store, again).drain()
    reconcile(store, first.id)
    second, resumed = job_for(store, command(seed=3))
    assert (resumed, second.name, second.folder) == (False, "run-2", "")


class Repeated:
    """A `run` whose command is repeated, with `job set` in between."""

    def __init__(self, folder, *overrides, **options):
        self.store = open_store(str(folder / "store"), create=True)
        self._overrides, self._options = list(overrides), {"games": 9, "model": "/nets"} | options
        begun(self.store, self._draft())
        self.set = partial(katafleet.change, self.store.url, "run-1")

    def _draft(self, *overrides, **options):
        return new_draft(None, JobOptions(overrides=[*self._overrides, *overrides], **self._options | options))

    def run(self, *overrides, **options):
        return job_for(self.store, self._draft(*overrides, **options))[0].spec

    def texts(self, *overrides):
        return parse_config(self.run(*overrides).config_text).texts()


def test_one_more_start_position_file_keeps_what_job_set_changed(tmp_path):
    (folder := tmp_path / "positions").mkdir()
    (folder / "a.sgf").write_text("(;FF[4]GM[1]SZ[9]KM[7];B[cc];W[bb];B[dd];W[bc];B[cb];W[cd])")
    job = Repeated(tmp_path, "startPosesProb=0.5", f"startPosesFromSgfDir={folder}", "startPosesLoadProb=1")
    job.set(overrides=["maxVisits=3000"])
    before = job.run()
    (folder / "b.sgf").write_text("(;FF[4]GM[1]SZ[9]KM[7];B[bb];W[cc];B[dd];W[dc])")
    after = job.run()
    assert (after.config_text, after.positions != before.positions) == (before.config_text, True)
    assert "maxVisits = 3000" in after.config_text and job.store.exists(keys.positions(after.positions))

    (other := tmp_path / "other").mkdir()
    (other / "c.sgf").write_text("(;FF[4]GM[1]SZ[9]KM[7];B[ee];W[cc];B[dd])")
    job.set(overrides=[f"startPosesFromSgfDir={other}"])
    chosen = Jobs(job.store).get(1).spec.positions
    (folder / "b.sgf").unlink()
    assert job.run().positions == chosen != job.run("startPosesTurnWeightLambda=0.1").positions


def test_a_command_changes_only_the_keys_in_which_it_differs_from_the_last(tmp_path):
    job = Repeated(tmp_path)
    job.set(overrides=["maxVisits=3000", "bSizes=7,9", "bSizeRelProbs=1,2"])
    texts = job.texts("commitSeconds=7")
    assert [texts[key] for key in ("maxVisits", "bSizes", "commitSeconds")] == ["3000", "7,9", "7"]
    assert [job.texts("bSizes=5")[key] for key in ("maxVisits", "bSizes", "bSizeRelProbs")] == ["3000", "5", "1"]
    job.set(overrides=["cheapSearchVisits=2000"])
    with pytest.raises(InputError, match="conflicts with what `job set` changed"):
        job.run("maxVisits=1000")


def test_an_upgrade_that_writes_a_config_differently_keeps_what_job_set_changed(tmp_path):
    job = Repeated(tmp_path)
    job.set(overrides=["maxVisits=3000"])

    def as_written_before(record):
        lines = [line for line in record.commanded.config_text.splitlines() if not line.startswith("hangSeconds")]
        return record.replace(commanded=record.commanded.replace(config_text="\n".join(lines)))

    Jobs(job.store).update(1, as_written_before)
    assert job.texts()["maxVisits"] == "3000"


def test_a_repeated_run_keeps_the_gate_and_the_rating_that_job_set_chose(tmp_path):
    job = Repeated(tmp_path, gate=["gate"], rate=True, rows_per_net=50)
    job.set(gate_win_prop=0.6, rate=False, rows_per_net=70)
    spec = job.run("maxVisits=100")
    assert (spec.gate.required_share, spec.rate, spec.rows_per_net) == (0.6, None, 70)
    assert job.run(gate_win_prop=0.55).gate.required_share == 0.55
    assert job.run(gate=None).gate is None


def match_command(*overrides):
    return new_draft(None, JobOptions(["match"], ["nnModelFile=/dev/null", *overrides]), kind="match")


def test_each_match_process_plays_its_own_job_and_a_stopped_one_is_resumed(fake_clock):
    store, same, other = MemoryStore(), match_command(), match_command("botName1=other")
    selfplay = begun(store, command())
    with ExitStack() as stack:
        found = [stack.enter_context(resuming.job_for(store, it)) for it in (same, same, other)]
        assert [(job.id, resumed) for job, resumed in found] == [(2, False), (3, False), (4, False)]
    assert not any(job.is_over for job in Jobs(store).all())
    with ExitStack() as stack:
        faster = match_command("gamesInFlight=3")
        found = [stack.enter_context(resuming.job_for(store, it)) for it in (other, faster, same, same)]
        assert [(job.id, resumed) for job, resumed in found] == [(4, True), (2, True), (3, True), (5, False)]
        assert "gamesInFlight = 3" in found[1][0].spec.config_text
    assert job_for(store, command())[0].id == selfplay.id


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_match_on_another_machine_is_taken_over_only_if_its_process_is_silent(fake_clock, is_alive):
    store = MemoryStore()
    job, _ = job_for(store, match_command())
    lease = Leadership(store, partial(keys.match_lease, job.id))
    lease._mine = lease._mine.replace(holder=lease._mine.holder.replace(machine="f" * 8))
    lease.step()
    if is_alive:
        clock.repeat("its heartbeat", lease.step)
    assert job_for(store, match_command())[0].id == job.id + is_alive
    assert (fake_clock.seconds > LEASE_SECONDS) != is_alive
