from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.storage import Jobs, JobSpec, ticket_seed
from katafleet.storage.job_edits import edit_job
from tests.storage.doubles import MemoryStore, new_job
from tests.support import DATA


def run_spec(*overrides, **settings):
    return JobSpec(config_text=parse_config("bSizes = 7\ndataBoardLen = 7", overrides).to_text(), **settings)


def test_racing_submissions_each_get_an_id_and_a_name_goes_once(store):
    def submit(name):
        try:
            return new_job(store, name).id
        except InputError:
            return 0

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(submit, ["a", "b", "c", "same", "same", "Same"])) == [0, 0, 1, 2, 3, 4]


def test_racing_runs_share_one_job(store):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: Jobs(store).resume_or_start(run_spec(games=5)), range(4)))
    assert sorted((job.id, resumed) for job, resumed in results) == [(1, False), (1, True), (1, True), (1, True)]


def test_changes_by_two_writers_both_hold_and_an_end_is_final(store):
    one, other = Jobs(store), Jobs(store)
    job = new_job(store)
    assert one.list() == other.list() == [job]
    one.set_state(job.id, "paused")
    assert other.revise(job, spec=job.spec.replace(max_gpus=2)) is None
    changed = edit_job(store, job.id, lambda latest: latest.spec.replace(max_gpus=2))
    assert (changed.state, changed.spec.max_gpus) == ("paused", 2)
    one.set_state(job.id, "cancelled")
    assert other.set_state(job.id, "active").state == "cancelled"


def test_a_run_resumes_with_other_speed_settings_and_then_starts_anew():
    jobs = Jobs(MemoryStore())
    first, _ = jobs.resume_or_start(run_spec(games=5, seed=3))
    jobs.set_state(first.id, "paused")
    again, resumed = jobs.resume_or_start(run_spec("gamesInFlight=3", games=5, model="/nets"))
    assert (resumed, again.id, again.state, again.seed, again.spec.model) == (True, 1, "active", 3, "/nets")
    jobs.set_state(first.id, "finished")
    second, resumed = jobs.resume_or_start(run_spec(games=5, seed=3))
    assert (resumed, second.name, second.folder) == (False, "run-2", "")


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (run_spec("maxVisits=77", games=5), "maxVisits was .* and is now 77"),
        (run_spec(games=6), "--games was 5 and is now 6"),
        (run_spec(games=5, seed=1), "--seed was not set and is now 1"),
    ],
)
def test_saved_games_from_another_config_are_refused(spec, named):
    jobs = Jobs(MemoryStore())
    jobs.resume_or_start(run_spec(games=5))
    with pytest.raises(InputError, match=f"{named}.*katafleet job cancel run-1"):
        jobs.resume_or_start(spec)


def test_a_seed_repeats_on_a_fresh_store_and_not_in_the_same_one():
    store = MemoryStore()
    first, second, elsewhere = new_job(store, "a", seed=1), new_job(store, "b", seed=1), new_job(MemoryStore(), seed=1)
    assert ticket_seed(first, 0) == ticket_seed(elsewhere, 0)
    assert len({ticket_seed(job, number) for job in (first, second) for number in range(20)}) == 40


def test_rows_of_another_size_are_refused_even_if_katago_wrote_them(store):
    store.put("b6/tdata/0A.npz", (DATA / "selfplay" / "rows.npz").read_bytes())
    with pytest.raises(InputError, match=r"dataBoardLen = (\d+), such as b6/tdata/0A.npz.*set dataBoardLen = \1"):
        Jobs(store).resume_or_start(run_spec("dataBoardLen=18"))
    assert Jobs(store).submit(run_spec("dataBoardLen=18", name="apart")).folder == "apart/"


@pytest.mark.parametrize("name", ["", " a", "a\nb", "x" * 101, "run-7", "\udcff"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InputError, match="name"):
        new_job(MemoryStore(), name)


@pytest.mark.parametrize("settings", [{"games": 0}, {"rows": -1}, {"max_gpus": 0}, {"games": 1, "rows": 1}])
def test_a_bad_amount_is_refused(settings):
    with pytest.raises(InputError, match="--"):
        new_job(MemoryStore(), **settings)


@pytest.mark.parametrize("changes", [{"state": "done"}, {"revision": -1}, {"stat": "paused"}])
def test_a_record_is_validated_when_it_is_changed(changes):
    with pytest.raises(ValidationError):
        new_job(MemoryStore()).replace(**changes)
