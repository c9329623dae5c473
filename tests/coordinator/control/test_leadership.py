import pytest

from katafleet.coordinator.leadership import BEAT_SECONDS, LEASE_SECONDS, Leadership
from katafleet.storage import StoreUnavailable, keys, open_store


@pytest.fixture
def rivals(tmp_path, fake_clock):
    store = open_store(str(tmp_path), create=True)
    first, second = (Leadership(store, keys.coordinator_term, cluster) for cluster in ("one", "two"))

    def run(seconds, *stepping):
        for _ in range(round(seconds / BEAT_SECONDS)):
            fake_clock.sleep(BEAT_SECONDS)
            for coordinator in stepping:
                coordinator.step()
            assert not (first.leads and second.leads)

    run(BEAT_SECONDS, first, second)
    return first, second, run, store


def test_the_first_leads_for_as_long_as_it_lives(rivals):
    first, second, run, _ = rivals
    run(5 * LEASE_SECONDS, second, first)
    assert first.leads
    assert second.rival.cluster == "one"


def test_a_frozen_leader_is_replaced_and_does_not_fight_back(rivals):
    first, second, run, _ = rivals
    run(LEASE_SECONDS + 2 * BEAT_SECONDS, second)
    assert second.leads
    run(5 * LEASE_SECONDS, first, second)
    assert second.leads
    assert first.rival.cluster == "two"


def test_a_leader_that_stops_hands_over_at_once(rivals):
    first, second, run, _ = rivals
    first.give_up()
    run(BEAT_SECONDS, second)
    assert second.leads


def test_an_outage_does_not_unseat_the_leader(rivals, monkeypatch):
    first, second, run, store = rivals

    def down(key):
        raise StoreUnavailable("down")

    with monkeypatch.context() as patch:
        patch.setattr(store, "exists", down)
        run(3 * LEASE_SECONDS)
        with pytest.raises(StoreUnavailable):
            second.step()
    assert not first.leads
    run(2 * BEAT_SECONDS, second, first)
    assert first.leads
