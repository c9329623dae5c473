import json

import pytest

from tests.support import DATA, katafleet

NET = DATA / "nets" / "tiny-v15-nbt-mish.bin.gz"
POSITION = {
    "id": "a",
    "boardXSize": 5,
    "boardYSize": 4,
    "rules": {"ko": "SIMPLE", "scoring": "AREA", "tax": "NONE", "suicide": False, "hasButton": False},
    "komi": 0.5,
    "initialStones": [],
    "initialPlayer": "B",
    "moves": [["B", "C2"]],
}


@pytest.fixture
def positions(tmp_path):
    path = tmp_path / "positions.jsonl"
    path.write_text(json.dumps(POSITION) + "\n")
    return path


def test_inspect_describes_evaluates_and_searches(positions):
    done = katafleet("inspect", positions, "--model", NET, "--visits", 20)
    assert done.returncode == 0, done.stderr
    line = json.loads(done.stdout)
    assert (line["id"], line["toMove"], line["board"]) == ("a", "W", "." * 12 + "B" + "." * 7)
    assert line["net"]["policy"][12] == -1
    assert sum(line["net"]["policy"]) == pytest.approx(0, abs=1e-5)
    assert sum(move["visits"] for move in line["search"]["moves"].values()) == 19


def test_inspect_does_not_search_without_a_net(positions):
    done = katafleet("inspect", positions, "--visits", 20)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: --visits needs a net to search with: add --model NET\n"


def test_bench_reports_each_arm():
    settings = ["--set", "engineThreads=1", "--set", "gamesInFlight=8", "--versus", "gamesInFlight=3"]
    done = katafleet("bench", "--seconds", 0.5, "--json", *settings)
    assert done.returncode == 0, done.stderr
    assert "tiny random net" in done.stderr
    report = json.loads(done.stdout)
    for arm, games in ((report, 8), (*report["versus"], 3)):
        assert arm["games_in_flight"] == games
        assert 0 < arm["evals_per_s_interval"][0] <= arm["evals_per_s"] <= arm["evals_per_s_interval"][1]
        assert 0 < arm["batch_fill"] <= 1
        assert min(arm["visits_per_s"], arm["cpu_cores"], arm["peak_rss_mb"]) > 0
        assert list(arm["board_sizes"]) == ["9x9"]
