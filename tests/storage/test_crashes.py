"""The commit protocol, crashed at each of its steps."""

import itertools
from contextlib import suppress

import pytest

from katafleet.storage import Fenced, StoreUnavailable, open_store, reconcile
from tests.storage.doubles import LAPSED, FakeWorker, HookedStore, MemoryStore, leftovers, new_job, published

GAMES = 8


class Killed(BaseException):
    pass


def whole_life(store, job, moves_committed):
    """Runs every kind of step: a new lane, claims, commits, a release, a transfer and a take-over."""

    def play(player, **options):
        player.play(**options)
        moves_committed.update(player.moves)

    first = FakeWorker(store, job, LAPSED, lane=0)
    first.claim(5)
    play(first)
    play(first, finish=2, release=True)
    second = FakeWorker(store, job, LAPSED, lane=1)
    second.claim(2)
    second.adopt(2)
    play(second, finish=1)
    play(FakeWorker(store, job, LAPSED, lane=1), finish=1)


def crash_and_recover(store, step, heir_lane, writes_only=False):
    """Crashes `whole_life` at that step and checks the recovery. Returns False if there is no such step."""
    job = new_job(store, games=GAMES)
    steps, moves_committed = itertools.count(), {}

    def hook(name):
        if (not writes_only or name.startswith("reply to put")) and next(steps) == step:
            raise Killed

    try:
        whole_life(HookedStore(store, hook), job, moves_committed)
    except Killed:
        pass
    else:
        return False
    before = published(store, ".sgfs")
    assert set(published(store, ".npz")) <= set(before)
    resumed = FakeWorker(store, job, lane=heir_lane).drain()
    assert published(store, ".npz") == published(store, ".sgfs") == list(range(GAMES))
    assert not resumed.keys() & set(before)
    assert all(moves >= moves_committed.get(ticket, 0) for ticket, moves in resumed.items())
    assert reconcile(store, job.id).job.state == "finished"
    assert leftovers(store) == []
    return True


@pytest.mark.parametrize("heir_lane", [None, 0, 1, 2])
def test_a_crash_at_any_step_loses_and_doubles_nothing(heir_lane):
    steps = next(step for step in itertools.count() if not crash_and_recover(MemoryStore(), step, heir_lane))
    assert steps > 150


def test_a_crash_after_writes_to_a_real_store_loses_and_doubles_nothing(store):
    crashes = 0
    for step in itertools.count(0, 11 if store.url.startswith("s3:") else 3):
        if not crash_and_recover(open_store(f"{store.url}/{step}", create=True), step, None, writes_only=True):
            break
        crashes += 1
    assert crashes > 2


def test_an_outage_at_any_step_of_a_commit_or_transfer_is_recovered_by_flush():
    for step in itertools.count():
        inner = MemoryStore()
        job = new_job(inner, games=GAMES)
        leaver = FakeWorker(inner, job)
        leaver.claim(4)
        store = HookedStore(inner)
        player = FakeWorker(store, job)
        player.claim(2)
        leaver.play(release=True)
        steps = itertools.count()

        def hook(_, steps=steps, step=step):
            if next(steps) == step:
                raise StoreUnavailable("injected")

        store.hook = hook
        try:
            player.play(finish=1)
            player.adopt(2)
            player.claim(1)
        except StoreUnavailable:
            player.lane.flush()
        else:
            break
        resumed = player.collect() | player.drain()
        assert published(inner, ".npz") == list(range(GAMES))
        assert all(resumed[ticket] >= 1 for ticket in range(4))
    assert step > 50


def test_a_zombie_that_wakes_at_any_step_of_a_commit_harms_nothing():
    for step in itertools.count():
        inner = MemoryStore()
        job = new_job(inner, games=GAMES)
        store = HookedStore(inner)
        zombie = FakeWorker(store, job)
        zombie.claim(4)
        zombie.play()
        steps, heirs = itertools.count(), []

        def freeze(_, inner=inner, job=job, step=step, steps=steps, heirs=heirs):
            if next(steps) == step:
                heirs.append(FakeWorker(inner, job, lane=0))
                heirs[0].play(finish=1)

        store.hook = freeze
        with suppress(Fenced):
            zombie.play(finish=2)
        if not heirs:
            break
        assert heirs[0].moves.items() <= FakeWorker(inner, job, lane=0).drain().items()
        assert published(inner, ".npz") == list(range(GAMES))
    assert step > 20
