import random

import pytest

from katafleet.storage import StoredPositions, StoreUnavailable, keys, open_store


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"), create=True)


def positions(first, count):
    return [str(number).encode() for number in range(first, first + count)]


def test_what_is_put_is_taken_once_and_only_under_the_same_settings(store):
    for first in range(0, 20, 2):
        StoredPositions(store, "a", "forks", 1).put(positions(first, 2))
    assert StoredPositions(store, "b", "forks", 1).take(9) == StoredPositions(store, "a", "sekis", 1).take(9) == []
    takes = [StoredPositions(store, "a", "forks", 3).take(7) for _ in range(4)]
    assert list(map(len, takes)) == [7, 7, 6, 0]
    assert {position for take in takes for position in take} == set(positions(0, 20))


def test_a_damaged_parcel_costs_only_its_own_positions(store):
    StoredPositions(store, "a", "forks", 1).put(positions(0, 40))
    store.put(min(store.list(keys.forks("a", "forks")), key=lambda entry: entry.size).key, b"rot")
    assert sorted(StoredPositions(store, "a", "forks", 1).take(99)) == sorted(positions(0, 32))


@pytest.mark.parametrize("seed", range(5))
def test_no_position_is_taken_twice_whichever_requests_fail_or_lose_their_replies(store, monkeypatch, seed):
    rng, taken = random.Random(seed), []

    def failing(request):
        def call(*arguments):
            if rng.random() < 0.04:
                raise StoreUnavailable("the request is lost")
            result = request(*arguments)
            if rng.random() < 0.04:
                raise StoreUnavailable("the reply is lost")
            return result

        return call

    for name in ("put", "put_if_absent", "get", "delete"):
        monkeypatch.setattr(store, name, failing(getattr(store, name)))
    workers = [StoredPositions(store, "a", "forks", 3) for _ in range(3)]
    for step in range(40):
        try:
            rng.choice(workers).put(positions(100 * step, rng.randrange(50)))
            taken += rng.choice(workers).take(rng.randrange(50))
        except StoreUnavailable:
            continue
    assert len(set(taken)) == len(taken) > 100
