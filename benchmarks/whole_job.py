"""Time one job from command to exit, as a training loop runs it, and show where the time went.

    python -m benchmarks.whole_job NET_FILE CFG GAMES [--katago SUMMARY.json] [--cycles N] [--set KEY=VALUE]

Each cycle is a new `katafleet selfplay --no-ray` into the same folder. Run it once before, so that the caches are warm.
`--katago` names KataGo's statistics of the same job, from `benchmarks.sameness.summary`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sameness.summary import LIMIT, distances, summarize

SHARES = (0.5, 0.8, 0.95, 1.0)
# The command itself, with a thread that logs the engine's counters to a file.
WATCHED = """
import json, sys, threading, time
from katafleet.__main__ import main

def watch(notes):
    while not hasattr(sys.modules.get("katafleet.worker.engine.engine"), "Engine"):
        time.sleep(0.02)
    engine_class = sys.modules["katafleet.worker.engine.engine"].Engine
    start, engines = engine_class.start, []
    engine_class.start = lambda self: (engines.append(self), start(self))[1]
    while True:
        time.sleep(0.1)
        for counters in (engine.counters() for engine in engines[-1:]):
            print(json.dumps([time.time(), counters.evals, counters.games]), file=notes, flush=True)

threading.Thread(target=watch, args=[open(sys.argv.pop(1), "w")], daemon=True).start()
main()
"""


def play(options, folder):
    notes = folder / "notes"
    command = [sys.executable, "-c", WATCHED, notes, "selfplay", "--no-ray", "-config", options.config]
    command += ["-models-dir", folder / "models", "-output-dir", folder / "out", "-max-games-total", str(options.games)]
    command += [word for setting in options.set for word in ("-override-config", setting)]
    began = time.time()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.time() - began
    if status:
        raise SystemExit("the job failed")
    readings = [json.loads(line) for line in notes.read_text().splitlines(keepends=True) if line.endswith("\n")]

    def first(has_happened):
        return next((at - began for at, evals, games in readings if has_happened(evals, games)), seconds)

    ended = ", ".join(f"{share:.0%} at {first(lambda _, n, s=share: n >= s * options.games):.1f}" for share in SHARES)
    print(
        f"{seconds:.1f} s in all. Play began at {first(lambda evals, _: evals > 0):.1f} s; games ended: {ended}. "
        f"{readings[-1][1]:,} evaluations, {(usage.ru_utime + usage.ru_stime) / seconds:.1f} cores, "
        f"{usage.ru_maxrss / 2**20:.1f} GiB",
        flush=True,
    )


def count_in_records(folder, text):
    return sum(path.read_text().count(text) for path in folder.glob("*/sgfs/*.sgfs"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", type=Path)
    parser.add_argument("config")
    parser.add_argument("games", type=int)
    parser.add_argument("--katago", type=Path)
    parser.add_argument("--cycles", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, forks = Path(name), 0
        (folder / "models").mkdir()
        (folder / "models" / options.net.name).symlink_to(options.net.resolve())
        for cycle in range(options.cycles):
            play(options, folder)
            before, forks = forks, count_in_records(folder / "out", "gtype=fork")
            print(f"  {forks - before} games began from a fork or a seki")
            if options.katago and cycle == 0:
                found = distances(summarize(folder / "out"), json.loads(options.katago.read_text()))
                different = [f"{name} by {distance:.1f}" for name, distance in found.items() if not distance <= LIMIT]
                print(f"  {len(different)} of {len(found)} statistics differ from KataGo's", *different, sep="\n    ")


if __name__ == "__main__":
    main()
