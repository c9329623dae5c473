"""A job that is changed still ends with exactly its games."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.storage import Fenced, JobReader, Jobs, ProgressReader, reconcile
from katafleet.storage.data.audit import confirm_games
from katafleet.storage.jobs.edits import edit_job
from katafleet.storage.jobs.lost_tickets import check_tickets
from katafleet.storage.jobs.reconcile import Reconciler
from tests.storage.doubles import (
    CONFIG_TEXT,
    LAPSED,
    FakeWorker,
    HookedStore,
    MemoryStore,
    new_job,
    new_match,
    published,
)


def edit(store, job, **changes):
    return edit_job(store, job.id, lambda latest: latest.spec.model_copy(update=changes))


def progress(store, job):
    return ProgressReader(store, job.id).read_whole()


def assert_ends_exactly(store, job):
    check_tickets(store, JobReader(store).snapshot(job))
    FakeWorker(store, job).drain()
    tickets = published(store, ".sgfs")
    assert len(tickets) == len(set(tickets)) == job.spec.games
    assert confirm_games(store, reconcile(store, job.id).job)[0] == job.spec.games


ends = st.none() | st.integers(1, 30)
workers = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6), st.booleans()), max_size=3)


@settings(max_examples=60)
@given(first=ends, stages=st.lists(st.tuples(workers, ends), max_size=3), last=st.tuples(workers, st.integers(1, 30)))
def test_any_changes_of_the_end_leave_exactly_the_last_number_of_games(first, stages, last):
    store = MemoryStore()
    job = new_job(store, games=first)
    for playing, games in [*stages, last]:
        for lane, (claimed, finished, releases) in enumerate(playing):
            player = FakeWorker(store, job, LAPSED, lane)
            player.claim(claimed)
            player.play(finish=finished, release=releases)
        if games and games < (has := progress(store, job).games):
            with pytest.raises(InputError, match=f"has {has} already"):
                edit(store, job, games=games)
            games = has
        job = edit(store, job, games=games)
        assert job.spec.games == games
        if job.is_over:
            break
    assert_ends_exactly(store, job)


def test_a_lower_end_gives_up_the_games_with_the_least_play_and_fences_a_silent_worker():
    store = MemoryStore()
    job = new_job(store, games=100)
    silent = FakeWorker(store, job, LAPSED)
    silent.claim(4)
    silent.play(finish=1)
    silent.claim(5)
    job = edit(store, job, games=3)
    with pytest.raises(Fenced):
        silent.play(finish=8)
    assert FakeWorker(store, job).moves == {1: 1, 2: 1}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("first", [None, 50])
def test_an_edit_that_is_killed_at_any_write_is_whole_or_absent(first):
    for step in itertools.count():
        store, writes = MemoryStore(), itertools.count()
        job = new_job(store, games=first)
        player = FakeWorker(store, job, LAPSED)
        player.claim(8)
        player.play(finish=2)

        def kill(request, step=step, writes=writes):
            if request.startswith("put") and next(writes) >= step:
                raise Killed

        try:
            edit(HookedStore(store, kill), job, games=5)
            break
        except Killed:
            left = reconcile(store, job.id).job
            assert (left.state, left.spec.games, left.needs_count) == ("active", 5 if step else first, False)
            assert_ends_exactly(store, edit(store, job, games=5))
    assert step > 5


def test_a_pause_that_is_made_while_the_games_are_counted_stays(fake_clock):
    store = MemoryStore()
    job = new_job(store, games=50)
    player = FakeWorker(store, job)
    player.claim(8)
    player.play(finish=2)

    def pause_and_save():
        if player.lane.last.holder:
            assert reconcile(store, job.id, "paused").job.needs_count
            player.play(release=True)
        return 1.0

    clock.repeat("another user", pause_and_save)
    edited = edit(store, job, games=5)
    assert (edited.state, edited.spec.games, progress(store, job).saved_games) == ("paused", 5, 3)


def test_two_processes_that_count_at_once_leave_exactly_the_games():
    for step in itertools.count():
        store, requests = MemoryStore(), itertools.count()
        job = new_job(store, games=50)
        for lane in range(2):
            player = FakeWorker(store, job, LAPSED, lane)
            player.claim(6)
            player.play(finish=1)

        def interfere(_, store=store, job=job, step=step, requests=requests):
            if next(requests) == 3 * step:
                reconcile(store, job.id)
                edit(store, job, games=9)

        edit(HookedStore(store, interfere), job, games=5)
        assert_ends_exactly(store, reconcile(store, job.id).job)
        if next(requests) <= 3 * step:
            break
    assert step > 20


def test_a_job_is_not_finished_at_an_end_that_it_no_longer_has():
    store = MemoryStore()
    job = new_job(store, games=2)
    FakeWorker(store, job).drain()
    reconciler = Reconciler(store)
    stale = reconciler.reader.read(job.id)
    raised = edit(store, job, games=4)
    assert reconciler.step(stale).state == "active"
    assert_ends_exactly(store, raised)


def test_an_end_below_the_committed_rows_is_refused():
    store = MemoryStore()
    job = new_job(store)
    player = FakeWorker(store, job)
    player.claim(8)
    player.play(finish=6)
    with pytest.raises(InputError, match="--rows is 5, and job has 6 already"):
        edit(store, job, rows=5)
    assert Jobs(store).get(job.id) == job


def test_only_what_shapes_games_makes_a_new_config_revision():
    store = MemoryStore()
    job = new_job(store)
    faster = parse_config(CONFIG_TEXT, ["commitSeconds=5"]).to_text()
    assert edit(store, job, config_text=faster, rows=10, rows_per_net=5).config_revision == 0
    deeper = edit(store, job, config_text=parse_config(faster, ["maxVisits=5000"]).to_text())
    assert (deeper.config_revision, deeper.config_text_of(0)) == (1, faster)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config_text": parse_config(CONFIG_TEXT, ["bSizes=9", "dataBoardLen=9"]).to_text()}, "dataBoardLen cannot"),
        ({"seed": 3}, "--seed cannot"),
        ({"model": None}, "cannot go on with a random one"),
        ({"games": 5, "rows": 5}, "only one"),
    ],
)
def test_what_cannot_change_is_refused_and_changes_nothing(changes, message):
    store = MemoryStore()
    job = new_job(store, model="/models")
    with pytest.raises(InputError, match=message):
        edit(store, job, **changes)
    assert Jobs(store).get(job.id) == job


def test_a_match_keeps_its_settings():
    store = MemoryStore()
    match = new_match(store, games=4)
    assert edit(store, match, priority=2).spec.priority == 2
    with pytest.raises(InputError, match="is a match"):
        edit(store, match, games=6)
