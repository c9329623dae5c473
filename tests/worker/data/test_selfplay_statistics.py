"""Real selfplay with a tiny net, against the statistics of `katago selfplay` 1.17.2 with the same net and config."""

import json

import pytest

from benchmarks.sameness.summary import LIMIT, distances, summarize
from tests.support import DATA, ROOT, katafleet

SAMENESS = ROOT / "benchmarks" / "sameness"
GAMES = 80


def play(store, games):
    done = katafleet(
        *("run", "--no-ray", "--backend", "onnxruntime", "--seed", 1, "--games", games, "--store", store),
        *("--config", SAMENESS / "small-boards.cfg", "--model", DATA / "nets" / "tiny-v17-mixed-q-passalive.bin.gz"),
        *("--set", "engineThreads=1", "--set", "nnMaxBatchSize=8", "--set", "gamesInFlight=8"),
        cwd=ROOT,
    )
    assert done.returncode == 0, done.stderr
    return summarize(store)


@pytest.mark.slow
def test_a_seeded_run_has_katagos_statistics(tmp_path):
    katago = json.loads((SAMENESS / "small-boards-katago.json").read_text())
    ours = play(tmp_path, GAMES)
    assert ours["games"] == GAMES
    assert ours["statistics"].keys() == katago["statistics"].keys()

    found = distances(ours, katago)
    assert len(found) > 300
    assert {name: distance for name, distance in found.items() if not distance <= LIMIT} == {}
