"""`katafleet status`, on statuses that the tests write to a store."""

import io
import json
import re
import signal
import time

import pytest
from rich.console import Console

from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.dashboard.terminal import render, show_status
from katafleet.coordinator.reporting.published import Publisher
from katafleet.coordinator.status import NodeFailure
from katafleet.storage import open_store
from tests.coordinator.clusters import Katafleet
from tests.coordinator.dashboard.simulated import MARKUP, dead_node, fleet, fleet_named, large_fleet, node
from tests.support import in_process


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"), create=True)


@pytest.fixture
def shown(store, capsys):
    def show(status, as_json=False):
        if status:
            Publisher(store, of_run=False).write(status)
        show_status(store.url, watch=False, as_json=as_json)
        return capsys.readouterr().out

    return show


def test_slow_nodes_come_first_with_their_limits(shown):
    rows = [line.split() for line in shown(large_fleet()).splitlines() if line.startswith("node-")]
    assert [(row[0], row[1], row[-1]) for row in rows[:4]] == [
        ("node-040", "slow", "device"),
        ("node-077", "slow", "host"),
        ("node-101", "slow", "upload"),
        ("node-000", "alive", "device"),
    ]
    assert len(rows) == 128 + 3


@pytest.mark.parametrize(
    ("changes", "state", "words"),
    [
        ({}, "running", "160,000 evals/s"),
        ({"time": time.time() - 3 * 86_400}, "stale", "This status is 3 days old"),
        ({"starting": True}, "starting", "- rows, - games"),
        ({"stopped": True}, "stopped", "No coordinator runs"),
        (None, "none", "No coordinator has run on this store"),
    ],
)
def test_it_says_whether_a_coordinator_runs(shown, changes, state, words):
    status = None if changes is None else fleet([node("a"), dead_node("b")], **changes)
    text = shown(status)
    assert words in text
    assert ("0 evals/s" in text) == (state in ("running", "stale"))
    assert json.loads(shown(status, as_json=True))["coordinator"] == state


@pytest.mark.parametrize("as_json", [False, True])
def test_names_are_not_commands(shown, as_json):
    text = shown(fleet_named(f"{MARKUP}:smile:\x1b]0;title\x07\x9b2J\r\u202e"), as_json)
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert "[red]x[/]" in text
    assert ":smile:" in text


def test_silence_and_failures_are_named(shown):
    failure = NodeFailure(gpu="3", time=time.time(), reason="its process died")
    nodes = [node("a", gpus=1, phase="silent", silent_seconds=20), node("b").model_copy(update={"failures": [failure]})]
    text = shown(fleet(nodes))
    assert "a: GPU 0: silent for 20 s" in text
    assert re.search("b: the worker on GPU 3 failed .* ago: its process died", text)


def test_an_idle_fleet_gives_a_whole_command_on_one_line(shown):
    url = "s3://bucket/" + "long/" * 50
    assert f"\nkatafleet job submit trial-1 --store {url} --config quick --games 100\n" in shown(
        fleet([], [], store=url)
    )


def test_80_columns_lose_no_figure():
    console = Console(file=io.StringIO(), width=80)
    console.print(render(build_overview(large_fleet(), time.time()), max_nodes=4))
    text = console.file.getvalue()
    assert "…" not in text
    assert "124 more nodes" in text


def test_watch_follows_the_store_until_ctrl_c(store, tmp_path):
    with Katafleet(tmp_path, "status", "--store", store.url, "--watch", "--json") as watcher:
        assert json.loads(watcher.process.stdout.readline())["coordinator"] == "none"
        Publisher(store, of_run=True).write(fleet([node("a")]))
        assert any(json.loads(line)["nodes"] for line in watcher.process.stdout)
        assert watcher.end(signal.SIGINT)[0] == 0
        assert watcher.messages() == ""


def test_a_missing_store_is_refused_and_not_made(tmp_path):
    result = in_process("status", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "there is no katafleet store" in result.stderr
    assert list(tmp_path.iterdir()) == []
