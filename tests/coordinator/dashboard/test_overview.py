"""What is slow, what limits it, and when things are due."""

import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.coordinator.dashboard.forecast import Forecast, forecast
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.status import NodeStatus, QuarantinedDevice, RejectedNet, Totals
from tests.coordinator.dashboard.simulated import dead_node, fleet, job, large_fleet, node, worker


def seen(*nodes, **options):
    return build_overview(fleet(list(nodes), **options), time.time())


@pytest.mark.parametrize(
    ("changes", "slow", "limit"),
    [
        ({}, False, "device"),
        ({"evals_per_s": 15_000}, False, "device"),
        ({"evals_per_s": 10_000}, True, "device"),
        ({"evals_per_s": 8_000, "device_busy": 0.8}, True, "device"),
        ({"evals_per_s": 10_000, "device_busy": 0.48, "host_busy": 1}, True, "host"),
        ({"evals_per_s": 10_000, "device_busy": 0.48, "host_busy": 0.2}, True, "host"),  # others take its cores
        ({"evals_per_s": 0, "device_busy": 0}, True, "host"),
        ({"evals_per_s": 8_000, "device_busy": 0.93, "games_share": 0.9}, True, "games"),  # busy with small batches
        ({"games_share": 0.9}, False, "games"),
        ({"games_share": 0.2, "search_share": 0.5}, False, "host"),
        ({"games_share": 0.1, "search_share": 0.2}, False, "device"),
        ({"held_for_packing": 0.5, "held_for_upload": 0.1}, True, "packing"),
        ({"held_for_packing": 0.05, "held_for_upload": 0.15}, False, "upload"),
        ({"held_for_packing": 0.02}, False, "device"),
        ({"evals_per_s": 0, "phase": "paused"}, True, "upload"),
        ({"store_problem": "timed out"}, False, "upload"),
        ({"evals_per_s": 5_000, "job": "other"}, False, "device"),
        ({"evals_per_s": 5_000, "device": "An older GPU"}, False, "device"),
        ({"evals_per_s": 900, "live_games": 7, "device_busy": 0.5}, False, "host"),  # the job's last games
        ({"device": "CPU", "gpu": "cpu0", "device_busy": 0.3, "host_busy": 0.1}, False, "device"),
        ({"device": "CPU", "gpu": "cpu0", "device_busy": 0.3, "host_busy": 0.6}, False, "host"),
        ({"evals_per_s": 0, "totals": Totals()}, False, None),
        ({"evals_per_s": 0, "phase": "compiling"}, False, None),
    ],
)
def test_a_node_is_judged_against_its_only_peer(changes, slow, limit):
    nodes = {shown.name: shown for shown in seen(node("a"), node("b", **changes)).nodes}
    assert (nodes["b"].slow, nodes["b"].limit) == (slow, limit)
    assert bool(nodes["b"].note) == (slow or "store_problem" in changes)
    assert not nodes["a"].slow


def test_one_slow_gpu_marks_its_node_and_is_named():
    workers = [worker(gpu, evals_per_s=6_000 if gpu == 3 else 20_000) for gpu in range(8)]
    (shown,) = seen(NodeStatus(name="a", state="alive", gpus=8, workers=workers)).nodes
    assert shown.slow
    assert shown.note == "GPU 3: when busy, the device runs at 30% of its peers' speed: throttled (power cap) at 68 C"


def test_nodes_in_trouble_come_first():
    aside = node("d").model_copy(update={"set_aside": [QuarantinedDevice(gpu="2", since=0, reason="it hung")]})
    shown = seen(node("a"), dead_node("b"), node("c"), aside, node("e", evals_per_s=100))
    assert [each.name for each in shown.nodes] == ["e", "d", "b", "a", "c"]
    assert shown.nodes[1].note == "GPU 2 is set aside: it hung"
    assert (shown.totals.nodes, shown.totals.gpus, shown.totals.slow_nodes) == (4, 32, 1)


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "evals_per_s": st.integers(0, 10**6),
                "moves_per_s": st.integers(0, 1000),
                "device_busy": st.integers(0, 100).map(lambda percent: percent / 100),
                "live_games": st.integers(0, 600),
                "totals": st.builds(Totals, **dict.fromkeys(("evals", "moves", "games"), st.integers(0, 10**6))),
            }
        ),
        min_size=1,
        max_size=6,
    ),
    st.integers(0, 2_000_000),
)
def test_any_fleet_has_a_worker_that_is_not_slow_and_no_negative_time(workers, games):
    nodes = [node(str(index), gpus=1, **changes) for index, changes in enumerate(workers)]
    shown = seen(*nodes, jobs=[job(games=games, rows=games, rows_wanted=1_500_000)])
    assert not all(each.slow for each in shown.nodes)
    assert all(each.limit and each.note for each in shown.nodes if each.slow)
    assert (shown.jobs[0].seconds_left or 0) >= 0
    assert 0 <= shown.jobs[0].progress <= 1


def play(games, in_flight, areas, moves_per_point):
    """Every game in flight makes one move a second. Yields the time, the job and its worker."""
    chance = random.Random(1)

    def length():
        return round(moves_per_point * chance.uniform(0.8, 1.2) * chance.choices(list(areas), areas.values())[0])

    live, ended, moves, now = [length() for _ in range(in_flight)], 0, 0, 0
    while live:
        now, moves = now + 1, moves + len(live)
        ended += live.count(1)
        live = [left - 1 for left in live if left > 1]
        live += [length() for _ in range(min(in_flight, games - ended) - len(live))]
        shown = job(games_wanted=games, games=ended, rows=50 * ended, board_areas=areas, commit_seconds=1)
        yield now, shown, worker(live_games=len(live), moves_per_s=len(live), totals=Totals(moves=moves, games=ended))


def test_the_first_rows_come_from_the_small_boards():
    steps = list(play(2000, 512, {81: 0.05, 361: 0.95}, moves_per_point=1.0))
    first = next(now for now, shown, _ in steps if shown.rows)
    now, shown, player = steps[5]
    assert now + forecast(shown, [player], 0).first_rows_seconds == pytest.approx(first, rel=0.25)
    assert forecast(steps[first][1], [steps[first][2]], 0).first_rows_seconds is None


@pytest.mark.parametrize("moves_per_point", [0.6, 1.5])
def test_time_left_follows_the_real_length_of_games(moves_per_point):
    steps = list(play(2000, 100, {81: 0.3, 169: 0.7}, moves_per_point))
    for now, shown, player in steps[len(steps) // 4 : len(steps) // 2 : 50]:
        assert forecast(shown, [player], 0).seconds_left == pytest.approx(len(steps) - now, rel=0.15)


def test_finished_rows_are_due_at_their_workers_next_commit():
    waiting = worker(spool_games=2, spool_rows=90, last_commit_at=1000)
    due = [forecast(job(games=0, rows=0, spool_rows=90), [waiting], now).first_rows_seconds for now in (1010, 1070)]
    assert due == [50, 0]


@pytest.mark.parametrize("changes", [{"warming_up": True}, {"in_first_moves": True}, {"phase": "compiling"}])
def test_an_estimate_needs_the_speeds_of_most_workers(changes):
    new = worker(moves_per_s=0.01, **changes)
    assert forecast(job(), [worker(), new], 0) == Forecast()
    assert forecast(job(), [worker(), worker(), new], 0) == forecast(job(), [worker()] * 3, 0)


def test_a_job_ends_at_the_nearer_of_its_two_ends():
    by_games = forecast(job(), [worker()], 0)
    by_rows = forecast(job(rows_wanted=17_000_000 + round(by_games.rows_per_hour)), [worker()], 0)
    assert by_rows.seconds_left == pytest.approx(3600, rel=0.01)
    assert by_games.seconds_left > 7200
    assert forecast(job(state="paused"), [worker()], 0) == Forecast()


@pytest.mark.parametrize(
    ("changes", "phase", "outlook"),
    [
        ({"rows": 0, "games": 0, "games_wanted": None}, "playing", "first rows in about 8 min"),
        ({"games_wanted": None}, "playing", "runs until stopped"),
        ({"games_wanted": 251_000}, "playing", "about 101 min left"),
        ({}, "compiling", "compiling"),
        ({"state": "capped"}, "stopped", "waits for a newer net"),
        ({"state": "waiting"}, "stopped", "waits for a worker"),
        ({"state": "finished"}, "stopped", ""),
    ],
)
def test_outlook(changes, phase, outlook):
    playing = node("a", gpus=1, phase=phase, moves_per_s=40 * (phase == "playing"))
    assert seen(playing, jobs=[job(**changes)]).jobs[0].outlook == outlook


def test_a_worker_that_an_outage_leaves_without_games_waits_for_the_store():
    idle = node("a", gpus=1, phase="waiting", moves_per_s=0, store_problem="it is gone")
    assert seen(idle).jobs[0].outlook == "waits for the store"


def test_a_rejected_net_is_shown_while_it_stands():
    rejected = RejectedNet(name="net-2", time=100, reason="it is cut short")
    before, after = seen(jobs=[job(rejected_nets=[rejected.replace(stands=it)]) for it in (True, False)]).jobs
    assert (before.note, after.note) == ("the net net-2 was rejected: it is cut short", "")


def test_three_of_128_nodes_are_slow():
    slow = {each.name: each.limit for each in build_overview(large_fleet(), time.time()).nodes if each.slow}
    assert slow == {"node-040": "device", "node-077": "host", "node-101": "upload"}
