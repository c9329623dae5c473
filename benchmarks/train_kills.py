"""Runs `katafleet train` with KataGo's own scripts, and kills its processes at random until it has enough nets.

    python -m benchmarks.train_kills KATAGO FOLDER [--nets 20] [--seed 1]

The run has a small window, a row cap below an epoch's rows, and a gate that almost no net passes. Its only help is that
the same command is started again whenever it has ended.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import katafleet

_SELFPLAY = ["bSizes=5", "dataBoardLen=5", "commitSeconds=5", "modelPollSeconds=2"]
_GATE = "@include gate\nnumGamesPerGating = 12\nmaxVisits = 4\nkomiAuto = false\nkomiMean = 0.5\n"
_EPOCH_SAMPLES, _SAMPLES_PER_ROW = 1600, 4
_COMMAND_SHARE = 0.25
"""The share of the kills that hit the command itself."""


def _kind_of(process):
    words = process.cmdline() or ["?"]
    return Path([words[0], *(word for word in words[1:] if word.endswith(".py"))][-1]).name


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("katago")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nets", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kill-seconds", type=float, default=25, help="the mean time between kills")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    (gate := options.folder / "gate.cfg").write_text(_GATE)
    store, rng, began = options.folder / "store", random.Random(options.seed), time.monotonic()
    command = [
        *(sys.executable, "-m", "katafleet", "train", "--katago", options.katago, "--store", store, "--json"),
        *(word for setting in _SELFPLAY for word in ("--set", setting)),
        *("--nets", options.nets, "--min-rows", 400, "--max-window", 1200, "--samples-per-row", _SAMPLES_PER_ROW),
        *("--rows-per-net", 150, "--gate", gate, "--gate-win-prop", 0.75, "--keep-nets", 8),
        *("--", "-samples-per-epoch", _EPOCH_SAMPLES),
    ]
    kills = Counter()
    statuses = []
    output = ""
    while statuses[-1:] != [0]:
        kills_before = kills.total()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(rng.expovariate(1 / options.kill_seconds))
                break
            with suppress(psutil.Error):
                own = psutil.Process(process.pid)
                others = own.children(recursive=True)
                victim = own if rng.random() < _COMMAND_SHARE or not others else rng.choice(others)
                kind = "the command" if victim is own else _kind_of(victim)
                print(f"killing {kind}", file=sys.stderr)
                victim.kill()
                kills[kind] += 1
        output = process.communicate()[0]
        statuses.append(process.returncode)
        if process.returncode and kills.total() == kills_before:
            sys.exit("the command failed, although nothing was killed")

    summary = json.loads(output)
    verdicts = Counter(job.verdict for job in katafleet.list_jobs(store) if job.verdict)
    print(f"{summary['nets']} nets in {time.monotonic() - began:.0f} s and {len(statuses)} starts")
    print(f"kills: {dict(kills)}; exit statuses: {dict(Counter(statuses))}; gates: {dict(verdicts)}")
    print(
        f"{summary['samples']:,} samples of {_EPOCH_SAMPLES * summary['nets']:,} planned, from {summary['rows']:,} rows"
    )
    sys.exit(subprocess.run([sys.executable, "-m", "katafleet", "verify", store], check=False).returncode)


if __name__ == "__main__":
    main()
