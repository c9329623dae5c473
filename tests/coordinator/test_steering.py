"""A job on MinIO is changed, repaired and mirrored while it plays, all from the command line."""

import json
import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

import katafleet as api
from katafleet.configs import parse_config
from tests.coordinator.clusters import Katafleet, wait_for
from tests.coordinator.fleet import SLOW, Observer, add_net, game_hashes, set_flags, verified
from tests.support import in_process, katafleet

_AS_NODE = "import socket, sys; socket.gethostname = lambda: {!r}; from katafleet.__main__ import main; main()"
_KILLED_IN_A_JOIN = """
import os, signal, katafleet.__main__
from katafleet.storage.backends import local
move = local.LocalStore.move
def move_or_die(self, source, target, modified):
    if target.endswith(".npz"):
        os.kill(os.getpid(), signal.SIGKILL)
    move(self, source, target, modified)
local.LocalStore.move = move_or_die
katafleet.__main__.main()
"""


def told(*arguments):
    result = (katafleet if arguments[0] == "run" else in_process)(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_visits_change_a_nodes_data_is_retracted_and_restored_and_sync_is_killed_with_no_game_lost(s3_url, tmp_path):
    seen, mirror, at_store = Observer(s3_url), tmp_path / "mirror", ("main", "--store", s3_url)
    for number, source in enumerate(("first", "second")):
        add_net(tmp_path / source, f"net-{number}", seed=number)
        assert told("model", "publish", tmp_path / source, f"{s3_url}-{source}")["uploaded"] == [f"net-{number}"]
    run = ["run", "--no-ray", "--json", "--name", *at_store, "--model", f"{s3_url}-first", *set_flags(**SLOW)]

    def node(name):
        return Katafleet(tmp_path, *run, "--games", 10**6, python=["-c", _AS_NODE.format(name)])

    def wait_for_files(what, condition):
        wait_for(lambda: condition(api.list_data(s3_url)), what)

    def is_new(entry):
        return entry.net == "net-1" and b"maxVisits = 30\n" in (seen.store.get(entry.config) or b"")

    with node("good") as good, node("bad") as bad:
        wait_for_files("games of both nodes", lambda entries: {it.node for it in entries} == {"good", "bad"})
        assert told("sync", s3_url, mirror)["jobs"] == {"main": "active"}
        visits = ("--set", "maxVisits=30", "--set", "cheapSearchVisits=10", "--set", "reducedVisitsMin=10")
        told("job", "set", *at_store, *visits, "--model", f"{s3_url}-second")
        wait_for_files("the new visits and net", lambda entries: any(map(is_new, entries)))

        retracted = told("data", "retract", s3_url, "--node", "bad", "--yes")
        assert retracted["done"] and "bad" in retracted["nodes"]
        told("job", "drain", *at_store)
        assert [json.loads(it.end()[1])["state"] for it in (good, bad)] == ["drained"] * 2
    entries = told("data", "list", s3_url)
    shown = told("job", "show", *at_store)
    kept, taken = (sum(it["games"] for it in entries if it["retracted"] == flag) for flag in (False, True))
    assert (shown["saved_games"], shown["games"], taken >= retracted["games"]) == (0, kept, True)
    assert "maxVisits from 40 to 30" in shown["history"][0]["changes"]

    killed = subprocess.run([sys.executable, "-c", _KILLED_IN_A_JOIN, "sync", s3_url, mirror, "--join"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert max(game_hashes(mirror).values()) == 1
    assert told("sync", s3_url, mirror)["games"] == kept
    assert verified(mirror)["games"] == verified(s3_url)["games"] == kept
    assert told("data", "restore", s3_url, "--node", "bad")["games"] == taken

    games = kept + taken + 10
    told("job", "set", *at_store, "--games", games)
    told("job", "resume", *at_store)
    last, late = (told(*run, "--games", 10**6) for _ in range(2))
    assert [(it["state"], it["games"]) for it in (last, late)] == [("finished", games)] * 2 and not late["evals"]
    assert told("sync", s3_url, mirror)["files"] == 2  # one for each net
    assert verified(mirror)["rows"] == verified(s3_url)["rows"] == last["rows"]
    assert game_hashes(mirror) == game_hashes(s3_url) and len(game_hashes(mirror)) == games

    by_visits = Counter()
    for entry in told("data", "list", s3_url):
        config = parse_config(seen.store.get(entry["config"]).decode())
        made = {int(visits) for visits in re.findall(rb" v=(\d+)", seen.store.get(entry["records"]))}
        assert config.play.cheap_search_visits <= min(made) <= max(made) <= config.search.max_visits
        assert (entry["backend"], entry["precision"], entry["device"][:3]) == ("onnxruntime", "FP32", "CPU")
        by_visits[config.search.max_visits] += entry["games"]
    assert by_visits.keys() == {40, 30}
    stats = told("data", "stats", s3_url)
    assert (stats["total"]["games"], [it["name"] for it in stats["nets"]]) == (games, ["net-0", "net-1"])
    assert all(it["gpu_hours"] > 0 for it in (*stats["nets"], *stats["nodes"]))
