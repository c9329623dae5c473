"""Real selfplay with a tiny net, against the statistics of `katago selfplay` 1.17.2 with the same net and config."""

import json
import math

from benchmarks.sameness.summary import LIMIT, RARE, summarize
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


def test_a_seeded_run_has_katagos_statistics(tmp_path):
    katago = json.loads((SAMENESS / "small-boards-katago.json").read_text())
    ours = play(tmp_path, GAMES)
    assert ours["games"] == GAMES
    assert ours["statistics"].keys() == katago["statistics"].keys()

    distances = {}
    for name, (mean, error, seen_in) in katago["statistics"].items():
        our_mean, our_error, we_saw_in = ours["statistics"][name]
        if max(we_saw_in, seen_in * GAMES / katago["games"]) >= RARE:
            # A small run that lacks the rare games underrates its own error. The large run knows better.
            our_error = max(our_error, error * math.sqrt(katago["games"] / GAMES))
            distances[name] = abs(our_mean - mean) / (math.hypot(error, our_error) + 1e-6)
    assert len(distances) > 300
    assert {name: distance for name, distance in distances.items() if not distance <= LIMIT} == {}
