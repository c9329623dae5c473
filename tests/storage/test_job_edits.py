"""A job that is changed still ends with exactly its games."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.storage import Fenced, Jobs, ProgressReader, finish_job
from katafleet.storage.audit import check_tickets, confirm_games
from katafleet.storage.job_edits import edit_job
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
    check_tickets(store, job, progress(store, job))
    FakeWorker(store, job).drain()
    tickets = published(store, ".sgfs")
    assert len(tickets) == len(set(tickets)) == job.spec.games
    assert confirm_games(store, finish_job(store, job))[0] == job.spec.games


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
        assert (job.state, job.spec.games) == ("active", games)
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
def test_an_edit_that_is_killed_at_any_write_can_be_repeated(first):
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
            left = Jobs(store).get(job.id)
            check_tickets(store, left, progress(store, left))
            assert left.spec.games == first or left.state == "paused"
            edit(store, job, games=5)
            assert_ends_exactly(store, Jobs(store).set_state(job.id, "active"))
    assert step > 5


def test_a_job_is_not_finished_at_an_end_that_it_no_longer_has():
    store = MemoryStore()
    job = new_job(store, games=2)
    FakeWorker(store, job).drain()
    raised = edit(store, job, games=4)
    assert finish_job(store, job).state == "active"
    assert_ends_exactly(store, raised)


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
