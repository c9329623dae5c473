from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.storage import Jobs, JobSpec, reconcile, ticket_seed
from katafleet.storage.jobs.edits import edit_job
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


def test_changes_by_two_writers_both_hold_and_an_end_is_final(store):
    job, seen = new_job(store), []

    def limit_gpus(latest):
        seen.append(latest.state)
        if len(seen) == 1:
            reconcile(store, job.id, "paused")
        return latest.spec.replace(max_gpus=2)

    changed = edit_job(store, job.id, limit_gpus)
    assert (seen, changed.state, changed.spec.max_gpus) == (["active", "paused"], "paused", 2)
    reconcile(store, job.id, "cancelled")
    assert reconcile(store, job.id, "active").state == "cancelled"


def test_a_seed_repeats_on_a_fresh_store_and_not_in_the_same_one():
    store = MemoryStore()
    first, second, elsewhere = new_job(store, "a", seed=1), new_job(store, "b", seed=1), new_job(MemoryStore(), seed=1)
    assert ticket_seed(first, 0) == ticket_seed(elsewhere, 0)
    assert len({ticket_seed(job, number) for job in (first, second) for number in range(20)}) == 40


def test_rows_of_another_size_are_refused_even_if_katago_wrote_them(store):
    store.put("b6/tdata/0A.npz", (DATA / "selfplay" / "rows.npz").read_bytes())
    with pytest.raises(InputError, match=r"dataBoardLen = (\d+), such as b6/tdata/0A.npz.*set dataBoardLen = \1"):
        Jobs(store).submit(run_spec("dataBoardLen=18"))
    assert Jobs(store).submit(run_spec("dataBoardLen=18", name="apart")).folder == "apart/"


@pytest.mark.parametrize("name", ["", " a", "a\nb", "x" * 101, "run-7", "run-7/gate-1", "\udcff"])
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
