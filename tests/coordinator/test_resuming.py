"""Which job a `run` plays, and under which settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.resuming import job_for
from katafleet.storage import Jobs, JobSpec, finish_job
from katafleet.storage.job_edits import edit_job
from tests.storage.doubles import CONFIG_TEXT, FakeWorker, MemoryStore, new_job

DEEPER = parse_config(CONFIG_TEXT, ["maxVisits=5000"]).to_text()


def command(name=None, **fields):
    return JobSpec(**{"name": name, "named_run": name is not None, "config_text": CONFIG_TEXT, "games": 9} | fields)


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
    finish_job(store, found[0][0])
    assert [job_for(store, command("main", games=games))[0].state for games in (9, 99)] == ["finished"] * 2
    assert len(Jobs(store).list()) == 1


def test_a_named_run_is_neither_served_nor_taken_for_another_job():
    store = MemoryStore()
    unnamed, named = begun(store, command()), begun(store, command("main"))
    assert (job_for(store, command())[0].id, job_for(store, command("main"))[0].id) == (unnamed.id, named.id)
    submitted, watch = new_job(store, "submitted"), JobWatch(store)
    watch.refresh()
    assert list(watch.views) == [submitted.id]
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
    Jobs(store).set_state(job.id, "draining")
    assert job_for(store, command(name))[0].state == "draining"
    Jobs(store).set_state(job.id, "drained")
    assert job_for(store, command(name))[0].state == after
