"""`data list` and `data stats`."""

import random
import shutil
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
from sgfmill import sgf_grammar

import katafleet
from katafleet.coordinator.data.peers import differing_nodes
from katafleet.storage import Batch, Holder, Jobs, JobSpec, Lane, announce_net, connect, open_store, release_lane
from katafleet.storage.data.index import DataIndex
from katafleet.storage.lanes.game_sums import Moments
from katafleet.storage.records.origins import Selection
from katafleet.worker.lane.packing import batch_shard
from tests.storage.doubles import FakeWorker, HookedStore, MemoryStore, new_job
from tests.storage.real_games import CONFIG, played, shards_of
from tests.support import DATA
from tests.support import katafleet as command
from tests.worker.games.fake_search import small_config

START = 1.8e9
HOUR = 3600


@pytest.fixture
def clock(monkeypatch):
    now = [START]
    for name in ("now", "monotonic"):
        monkeypatch.setattr(f"katafleet.common.clock.Clock.{name}", lambda _: now[0])
    return now


@pytest.fixture
def fleet(tmp_path, clock):
    """Node a plays for two hours and is killed. A day later it plays for one more, and node b for two."""
    store = open_store(str(tmp_path / "store"), create=True)
    job = Jobs(store).submit(JobSpec(name="main", config_text=CONFIG.to_text()))
    net = announce_net(store, job.id, shards_of(1)[0].net_name, b"net")

    def play(node, device, seeds, release):
        lane = Lane.take(store, job, Holder.new(node), 1e9, 0)
        for seed in seeds:
            clock[0] += HOUR
            shards = shards_of(seed) if seed else []
            tickets = [lane.mint() for shard in shards for _ in range(shard.games)]
            batch = Batch(tickets, [*map(batch_shard, shards)], net=net, device=device, gpu="3", backend="torch")
            lane.commit(batch, release=release and seed == seeds[-1])

    play("a", "AMD Instinct MI300X", [None, 1], release=False)
    clock[0] += 24 * HOUR
    release_lane(store, job, 0)
    play("a", "AMD Instinct MI300X", [2], release=False)
    play("b", "NVIDIA H100", [3, 4], release=True)
    return store


def measured(url):
    """The same figures, from the files and by other code."""
    store = connect(url)
    lines = [line for it in store.list() if it.key.endswith(".sgfs") for line in store.get(it.key).splitlines()]
    games = [sgf_grammar.parse_sgf_game(line).sequence for line in lines]
    entropies = np.concatenate([rows["globalTargetsNC"][:, 31] for rows in katafleet.read_rows(url)])
    winners, lengths = Counter(game[0].get("RE", [b""])[0][:1] for game in games), [len(game) - 1 for game in games]
    means = np.mean(lengths), np.std(lengths), np.mean([float(game[0]["KM"][0]) for game in games]), entropies.mean()
    return pytest.approx((len(games), len(entropies), winners[b"B"], winners[b"W"], *means), rel=1e-5)


def figures(it):
    counts = it.games, it.rows, it.results["black"], it.results["white"]
    return *counts, it.moves, it.moves_stdev, it.komi, it.policy_entropy


def test_the_figures_are_those_of_the_files_and_the_hours_leave_out_the_time_between_workers(fleet):
    stats = katafleet.data_stats(fleet.url)
    assert figures(stats.total) == figures(stats.nets[0]) == measured(fleet.url)
    assert [(node.name, node.games, node.gpu_hours) for node in stats.nodes] == [("a", 6, 3), ("b", 6, 2)]
    assert (stats.nets[0].gpu_hours, stats.total.rows_per_gpu_hour) == (5, stats.total.rows / 5)

    katafleet.retract(fleet.url, node="a", yes=True)
    total = katafleet.data_stats(fleet.url).total
    assert (figures(total), total.retracted_games, total.gpu_hours) == (measured(fleet.url), 6, 5)


def test_the_first_releases_store_has_every_figure(tmp_path):
    url = str(shutil.copytree(DATA / "store-v1", tmp_path / "store"))
    assert figures(katafleet.data_stats(url).total) == measured(url)
    assert all((tmp_path / "store" / entry.config).exists() for entry in katafleet.list_data(url))


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        ({}, [1, 2, 3, 4]),
        ({"job": "main", "node": "b"}, [3, 4]),
        ({"device": "mi300x"}, [1, 2]),
        ({"device": "3", "node": "a"}, [1, 2]),
        ({"device": "300"}, []),
        ({"net": "another"}, []),
        ({"since": "90m"}, [3, 4]),
        ({"since": START + 27 * HOUR, "until": datetime.fromtimestamp(START + 29 * HOUR, UTC)}, [2, 3]),
        ({"until": datetime.fromtimestamp(START + 3 * HOUR, UTC).isoformat()}, [1]),
    ],
)
def test_files_are_selected(fleet, options, seeds):
    entries = katafleet.list_data(fleet.url, **options)
    assert [fleet.get(entry.file) for entry in entries] == [shards_of(seed)[0].npz for seed in seeds]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "yesterday"}, "--since is 'yesterday'"),
        ({"until": "36"}, "--until is '36'"),
        ({"since": "1h", "until": "2h"}, "swap them"),
        ({"node": ""}, "--node is empty"),
        ({"node": "c"}, "no file is selected"),
        ({"job": "mian"}, "no job named"),
    ],
)
def test_a_mistaken_selection_retracts_nothing(fleet, options, message):
    with pytest.raises(katafleet.InputError, match=message):
        katafleet.retract(fleet.url, yes=True, **options)
    assert not any(entry.retracted for entry in katafleet.list_data(fleet.url))


def test_the_last_hours_of_a_long_job_are_found_without_reading_the_rest(clock):
    store, requests = MemoryStore(), []
    player = FakeWorker(store, new_job(store))
    for _ in range(500):
        clock[0] += HOUR
        player.play()
    found = list(DataIndex(HookedStore(store, requests.append)).select(Selection(since=clock[0] - 2 * HOUR)))
    assert ([it.seconds for it in found], requests.count("get") < 25) == ([HOUR] * 3, True)


@pytest.mark.slow
def test_a_node_that_plays_other_games_under_the_same_config_is_marked(tmp_path):
    store = open_store(str(tmp_path / "store"), create=True)
    job = Jobs(store).submit(JobSpec(config_text=CONFIG.to_text()))
    for seed, (node, config) in enumerate({"a": CONFIG, "b": CONFIG, "odd": small_config(maxMovesPerGame=6)}.items()):
        lane, shards = Lane.take(store, job, Holder.new(node), 1e9), played(config, 40, seed)
        lane.commit(Batch([lane.mint() for _ in range(40)], [*map(batch_shard, shards)]))
    assert [node.name for node in katafleet.data_stats(store.url).nodes if node.differs] == ["odd"]
    (marked_line,) = (line for line in command("data", "stats", store.url).stdout.splitlines() if "DIFFERS" in line)
    assert marked_line.startswith("odd") and "length" in marked_line


def nodes_with(means, games=400, seed=0):
    draw = random.Random(seed).gauss
    return {
        node: {"length": Moments.sum(Moments.of(draw(mean, 30)) for _ in range(games))} for node, mean in means.items()
    }


def marked(*groups, live=0.0):
    return set(differing_nodes(dict(enumerate(groups)), {node: live for group in groups for node in group}))


def test_only_the_odd_node_is_marked_and_of_two_both_are():
    assert marked(nodes_with({"a": 200, "b": 200, "odd": 260})) == {"odd"}
    assert marked(nodes_with({"a": 200, "odd": 215})) == {"a", "odd"}
    assert marked(nodes_with({"a": 200, "b": 200, "c": 200, "low": 150, "high": 230})) == {"low", "high"}


def test_no_node_is_marked_by_chance_for_another_net_or_for_its_first_short_games():
    alike = dict.fromkeys("abcdefgh", 200)
    assert not any(marked(nodes_with(alike, games, seed)) for seed in range(30) for games in (1, 25, 200))
    assert not marked(nodes_with({"a": 100, "b": 100}), nodes_with({"b": 300, "c": 300}))
    assert not marked(nodes_with({"a": 200, "b": 200, "new": 185}), live=1.0)
