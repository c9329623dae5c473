"""Reads that falsely find nothing, and objects that are really gone."""

import itertools
import random
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.storage import (
    DamagedObject,
    Fenced,
    JobReader,
    Jobs,
    StoreUnavailable,
    keys,
    reconcile,
    release_lane,
)
from katafleet.storage.data.audit import confirm_games
from katafleet.storage.jobs.lost_tickets import check_tickets
from katafleet.storage.lanes.recovery import restore_markers
from katafleet.storage.mirror.mirror import open_mirror
from tests.storage.doubles import (
    LAPSED,
    FakeWorker,
    ForgetfulStore,
    HookedStore,
    MemoryStore,
    die_before_publishing,
    new_job,
    published,
)

GAMES = 12


def life(store, job):
    """Runs every kind of step, yielding after each. It leaves a lane released, one held, and one with a dead holder."""
    first = FakeWorker(store, job, lane=0)
    yield first.claim(3)
    yield first.play(finish=1)
    yield first.claim(2)
    second = FakeWorker(store, job, lane=1)  # while the first has tickets that no commit shows
    yield second.claim(2)
    yield first.play(finish=1, release=True)
    yield second.adopt(2)
    yield second.play(finish=2)
    yield release_lane(store, job, 1)
    heir = FakeWorker(store, job, LAPSED, lane=1)
    yield heir.play(finish=1)
    with suppress(Fenced):
        second.play(finish=1)  # a zombie
    yield die_before_publishing(store, job, finish=2)


def play_to_the_end(store, job):
    """Finishes the job as a new worker and its coordinator do. Returns the moves that each game had when resumed."""
    restore_markers(store, job)
    resumed = FakeWorker(store, job).drain()
    check_tickets(store, JobReader(store).snapshot(job))
    assert confirm_games(store, reconcile(store, job.id).job) == (GAMES, GAMES)
    return resumed


def reads_in(scenario):
    counter = itertools.count()
    scenario(lambda: next(counter) < 0)
    return next(counter)


def false_at(*reads):
    counter = itertools.count()
    return lambda: next(counter) in reads


def whole_job(forgets):
    inner = MemoryStore()
    store = ForgetfulStore(inner, forgets)
    job = new_job(store, games=GAMES)
    list(life(store, job))
    resumed = play_to_the_end(store, job)
    assert published(inner, ".npz") == published(inner, ".sgfs") == list(range(GAMES))
    return inner, resumed


@pytest.mark.slow
def test_any_one_false_not_found_loses_no_game_and_no_saved_move():
    saved = {ticket for ticket, moves in whole_job(false_at())[1].items() if moves}
    reads = reads_in(whole_job)
    assert saved
    assert reads > 300
    for read in range(reads):
        inner, resumed = whole_job(false_at(read))
        assert [job.state for job in Jobs(inner).all()] == ["finished"]
        assert all(moves for ticket, moves in resumed.items() if ticket in saved)


@settings(max_examples=150)
@given(st.integers(), st.sampled_from([0.02, 0.1, 0.4]))
@pytest.mark.slow
def test_many_false_not_founds_may_stop_a_worker_and_still_lose_and_double_nothing(seed, chance):
    inner, rng = MemoryStore(), random.Random(seed)
    job = new_job(inner, games=GAMES)
    with suppress(DamagedObject, StoreUnavailable, Fenced, pytest.fail.Exception):
        list(life(ForgetfulStore(inner, lambda: rng.random() < chance), job))
    for lane in range(4):
        release_lane(inner, job, lane)
    play_to_the_end(inner, job)
    assert published(inner, ".npz") == published(inner, ".sgfs") == list(range(GAMES))


@pytest.mark.parametrize("lease", [LAPSED, 1000.0], ids=["known to be dead", "thought to be alive"])
def test_cancelling_publishes_every_committed_game_through_any_one_false_not_found(lease):
    def cancel(forgets):
        inner = MemoryStore()
        job = new_job(inner, games=GAMES)
        die_before_publishing(inner, job, 2, lease)
        assert published(inner, ".npz") == []
        store = ForgetfulStore(inner, forgets)
        reconcile(store, Jobs(store).find("job").id, "cancelled")
        assert published(inner, ".npz") == published(inner, ".sgfs") == [0, 1]

    for read in range(reads_in(cancel)):
        cancel(false_at(read))


@pytest.mark.slow
def test_sync_and_the_totals_miss_nothing_through_any_one_false_not_found(tmp_path):
    inner, folders = whole_job(false_at())[0], itertools.count()

    def read_all(forgets):
        store = ForgetfulStore(inner, forgets)
        with open_mirror(store, tmp_path / str(next(folders))) as mirror:
            report = mirror.update()
        assert (report.games, report.rows, report.problems) == (GAMES, GAMES, [])
        assert [(it.progress.games, it.problem) for it in JobReader(store).read_all()] == [(GAMES, "")]

    for read in range(reads_in(read_all)):
        read_all(false_at(read))


def opened_store():
    store = MemoryStore()
    store.put(keys.IDENTITY, b"identity")
    store.add_sentinel(keys.IDENTITY, b"identity")
    return store


def after_a_loss(step, lose):
    """Calls `lose(objects)` at that step and finishes the job. Returns the error, if any. No game may be doubled."""
    store = opened_store()
    job = new_job(store, games=GAMES)
    steps = life(store, job)
    list(itertools.islice(steps, step))
    lose(store.objects)
    try:
        with suppress(Fenced):
            list(steps)
        for lane in range(4):
            release_lane(store, job, lane)
        play_to_the_end(store, job)
    except (DamagedObject, InputError) as error:
        return str(error)
    finally:
        for suffix in (".npz", ".sgfs"):
            assert len(set(published(store, suffix))) == len(published(store, suffix))
    assert published(store, ".npz") == published(store, ".sgfs") == list(range(GAMES))
    return None


def keys_at(step):
    store = opened_store()
    list(itertools.islice(life(store, new_job(store, games=GAMES)), step))
    return list(store.objects)


DERIVED = r"/(claims/|heads/|safeguards/|identity)"


@pytest.mark.parametrize("step", range(1, 11))
@pytest.mark.parametrize("damage", ["deleted", "cut"])
@pytest.mark.slow
def test_any_one_lost_object_is_rebuilt_or_named(step, damage):
    for index, key in enumerate(keys_at(step)):

        def lose(objects, index=index):
            lost = list(objects)[index]  # names hold random tokens, but their order repeats
            objects.pop(lost) if damage == "deleted" else objects.update({lost: b""})

        if (damage == "cut" and not key.startswith(keys.FLEET)) or (damage == "cut" and "/staging/" in key):
            continue  # the tickets of these test files are their content
        error = after_a_loss(step, lose)
        if re.search(DERIVED, key):
            assert error is None, key
        elif error:
            assert re.search(r"is (missing|damaged)", error), key


@pytest.mark.parametrize("step", range(1, 11))
@pytest.mark.parametrize(
    "folder",
    [
        "work/000001/claims/",
        "work/000001/heads/",
        "safeguards/",
        "work/000001/commits/",
        "work/000001/staging/",
        "work/",
    ],
)
def test_a_lost_folder_is_rebuilt_or_named(step, folder):
    def lose(objects):
        for key in [key for key in objects if key.startswith(keys.FLEET + folder)]:
            del objects[key]

    error = after_a_loss(step, lose)
    assert error is None or ("is missing" in error and not re.search(DERIVED, f"/{folder}"))


@pytest.mark.parametrize("lost", [slice(-1, None), slice(-3, None), slice(1, 3), slice(None)])
def test_claims_that_have_no_copies_are_rebuilt_from_the_commits(lost):
    """Stores that the first release wrote have no copies of their claims."""
    store = MemoryStore()
    job = new_job(store, games=GAMES)
    for lane in (0, 1, 0, 1):
        player = FakeWorker(store, job, lane=lane)
        player.claim(2)
        player.play(finish=1, release=True)
    claims = [entry.key for entry in store.list(keys.claims(job.id))]
    for key in [*claims[lost], *(key for key in store.objects if "/safeguards/" in key)]:
        store.delete(key)
    play_to_the_end(store, job)
    assert published(store, ".npz") == list(range(GAMES))


def test_a_worker_that_has_not_read_a_claim_notices_the_loss_of_both_its_copies():
    store = MemoryStore()
    job = new_job(store, games=GAMES)
    first, second = FakeWorker(store, job), FakeWorker(store, job)
    first.claim(2)
    second.claim(2)
    second.play(finish=1)
    for key in (keys.claim(job.id, 2), keys.claim_copy(job.id, 2)):
        store.delete(key)
    first.drain()
    assert published(store, ".npz") == list(range(GAMES))


def test_a_last_commit_that_is_lost_with_the_markers_is_named_and_not_played_again():
    store = MemoryStore()
    job = new_job(store, games=GAMES)
    player = FakeWorker(store, job)
    player.claim(2)
    player.play()
    player.play(finish=2, release=True)
    lost = keys.commit(job.id, 0, player.lane.last.number)
    for key in (lost, *(entry.key for entry in store.list(keys.heads(job.id)))):
        store.delete(key)
    with pytest.raises(DamagedObject, match=f"{lost} is missing"):
        play_to_the_end(store, job)


def test_a_job_whose_tickets_are_gone_says_so_and_does_not_wait_for_ever():
    store = MemoryStore()
    job = new_job(store, games=3)
    player = FakeWorker(store, job)
    player.claim(3)
    check_tickets(store, JobReader(store).snapshot(job))
    player.play(finish=1, release=True)
    reconcile(store, job.id, "cancelled")
    store.delete(keys.job_record(job.id, 2))
    with pytest.raises(DamagedObject, match=r"2 games of job are in no commit.*job cancel job"):
        check_tickets(store, JobReader(store).read(job.id))


def test_a_file_that_the_store_loses_before_it_is_published_is_written_again():
    inner = MemoryStore()
    store = HookedStore(inner)
    player = FakeWorker(store, new_job(inner, games=2))
    player.claim(2)

    def lose_staged_files(request):
        if request == "put_if_absent":
            inner.objects = {key: data for key, data in inner.objects.items() if "/staging/" not in key}

    store.hook = lose_staged_files
    player.play(finish=2)
    assert published(inner, ".npz") == published(inner, ".sgfs") == [0, 1]


@pytest.mark.parametrize(("damage", "named"), [(None, "missing"), (b"", "damaged")])
def test_a_job_is_not_confirmed_without_its_files(damage, named):
    store = whole_job(false_at())[0]
    key = next(key for key in store.objects if key.endswith(".npz"))
    store.delete(key) if damage is None else store.put(key, damage)
    with pytest.raises(DamagedObject, match=f"{key} is {named}"):
        confirm_games(store, Jobs(store).get(1))
