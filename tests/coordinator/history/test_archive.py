"""The stored pages: several writers, failing writes, expiry and damage."""

import random
from contextlib import suppress

import numpy as np
import pytest

from katafleet.common import clock
from katafleet.coordinator.history import pages
from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.history.levels import LEVELS
from katafleet.coordinator.history.pages import FIELDS
from katafleet.coordinator.history.reading import read_events, read_history
from katafleet.coordinator.status import Event
from katafleet.storage import StoreUnavailable, keys
from tests.storage.doubles import MemoryStore

DAY = 86_400


class TroubledStore(MemoryStore):
    """A request fails with the chance `trouble`, before or after it acts."""

    def __init__(self, seed=0):
        super().__init__()
        self.trouble, self._chance = 0, random.Random(seed)

    def _may_fail(self):
        if self._chance.random() < self.trouble:
            raise StoreUnavailable("it timed out")

    def put(self, key, data):
        self._may_fail()
        super().put(key, data)
        self._may_fail()

    def get(self, key):
        return None if self._chance.random() < self.trouble else super().get(key)

    def delete(self, key):
        self._may_fail()
        super().delete(key)

    def list(self, folder=""):
        self._may_fail()
        return super().list(folder)


def observe(archive, node, seconds, rate=100):
    """Records that a node has made `rate` evaluations and one row a second, up to now."""
    rates = {"seconds": 1, "evals": rate, "rows": 1}
    sums = np.array([[rates.get(field, 0) * seconds for field in FIELDS]], np.float32)
    archive.add_sums("nodes", [(node, "")], sums, clock.now() - seconds, clock.now())


def note(text, **fields):
    return Event(**{"time": clock.now(), "level": "info", "text": text} | fields)


@pytest.mark.parametrize("seed", range(4))
def test_writers_that_share_pages_lose_and_double_nothing_when_requests_fail(fake_clock, seed):
    chance, store, rows = random.Random(seed), TroubledStore(seed), 0
    writers, began, store.trouble = {name: Archive(store) for name in "abc"}, clock.now(), 0.1
    for turn in range(40):
        clock.sleep(seconds := chance.randint(1, 60))
        name = chance.choice("abc")
        observe(writers[name], name, seconds, rate=ord(name))
        writers[name].add_events([note(f"turn {turn}")])
        rows += seconds
        with suppress(StoreUnavailable):
            writers[chance.choice("abc")].flush()
    store.trouble = 0
    for writer in writers.values():
        writer.flush()
    for span in (3600, DAY, 30 * DAY):
        history = read_history(Archive(store), clock.now() - span, clock.now())
        assert [value for value in history.fleet.rows if value][-1] == rows
        assert {node.name: node.summary.evals_per_s for node in history.nodes} == {it: ord(it) for it in "abc"}
    assert [it.text for it in read_events(Archive(store), began, clock.now())] == [f"turn {n}" for n in range(40)]


def test_two_writers_at_one_instant_both_count_and_the_next_write_joins_their_pages(fake_clock, monkeypatch):
    store = TroubledStore()
    first, second = Archive(store), Archive(store)
    clock.sleep(5)
    observe(first, "a", 5)
    observe(second, "b", 5)
    first.flush()
    with monkeypatch.context() as patch:
        patch.setattr(store, "list", lambda folder: iter(()))  # it had listed the pages before the first one wrote
        second.flush()
    assert len(store.objects) == 2 * len(LEVELS)
    observe(first, "c", 1)
    first.flush()
    assert len(store.objects) == len(LEVELS)
    assert [node.name for node in read_history(Archive(store), 0, clock.now()).nodes] == ["a", "b", "c"]


def test_many_short_runs_keep_a_month_in_bounded_space(fake_clock):
    store, counts = TroubledStore(), []
    for run in range(160):
        clock.sleep(DAY / 2)
        observe(archive := Archive(store), f"pod-{run}", 60)
        archive.flush()
        counts.append(len(store.objects))
    assert max(counts[120:]) <= max(counts[80:120]) < 30
    assert len(read_history(Archive(store), clock.now() - 30 * DAY, clock.now()).nodes) >= 60


def test_nodes_beyond_the_limit_are_counted_and_can_still_be_chosen(fake_clock, monkeypatch):
    monkeypatch.setattr("katafleet.coordinator.history.reading.MAX_NODES", 2)
    archive = Archive(TroubledStore())
    for name in "abcd":
        observe(archive, name, 5)
    history = read_history(archive, clock.now() - 900, clock.now(), ["d"])
    assert ([node.name for node in history.nodes], history.unlisted_nodes) == (["a", "b", "d"], 1)
    assert max(filter(None, history.fleet.evals_per_s)) == 400


def test_a_machine_with_a_wrong_date_deletes_nothing(fake_clock):
    store, true_time = TroubledStore(), clock.now()
    store.time = lambda: true_time
    observe(archive := Archive(store), "a", 5)
    archive.flush()
    before = set(store.objects)
    clock.sleep(400 * DAY)
    for _ in range(2):
        observe(archive, "b", 5)
        archive.flush()
    assert before < set(store.objects)


def test_a_flood_of_one_kind_of_event_leaves_the_rare_ones(fake_clock, monkeypatch):
    monkeypatch.setattr(pages, "MAX_EVENT_TEXT", 5000)
    archive = Archive(store := TroubledStore())
    archive.add_events([note("GPU 3 failed \udcff", kind="failure", level="error")])
    archive.add_events(note(f"net {n}", kind="net", time=clock.now() + n / 10) for n in range(500))
    archive.flush()
    clock.sleep(60)
    texts = [event.text for event in read_events(Archive(store), 0, clock.now())]
    assert (texts[0], texts[-1], len(texts) < 50) == ("GPU 3 failed \udcff", "net 499", True)


def test_a_damaged_page_is_named_and_recording_goes_on(fake_clock):
    observe(archive := Archive(store := TroubledStore()), "a", 5)
    archive.flush()
    for key in store.objects:
        store.objects[key] = store.objects[key][:-3]
    observe(archive := Archive(store), "b", 5)
    archive.flush()
    history = read_history(Archive(store), clock.now() - 900, clock.now())
    assert [node.name for node in history.nodes] == ["b"]
    assert keys.HISTORY in history.notices[0]


@pytest.mark.parametrize(("since", "until"), [(0, 1e18), (-5, 3), (2e9, 3e9), (1e9 - 1, 1e9 - 0.5)])
def test_any_span_of_an_empty_store_is_empty(fake_clock, since, until):
    history = read_history(Archive(TroubledStore()), since, until, ["a"])
    assert (history.nodes, history.events, len(history.times)) == ([], [], 1)
