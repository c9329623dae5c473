"""Times `katafleet train` from a random net, and plays its last net against a fixed one.

    python -m benchmarks.train_loop KATAGO OPPONENT FOLDER [--minutes 8] [--side 9] [-- MORE OPTIONS OF TRAIN]

The run has the preset `small` on one square board, and a b6c96. The last net has 100 visits and the opponent one, under
area rules with a komi of 7. Run it for a minute before, so that the caches are warm.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import katafleet


def katafleet_json(*arguments):
    command, *rest = map(str, arguments)
    return json.loads(subprocess.check_output([sys.executable, "-m", "katafleet", command, "--json", *rest]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("katago")
    parser.add_argument("opponent", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("more", nargs="*")
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--side", type=int, default=9)
    parser.add_argument("--games", type=int, default=400)
    options = parser.parse_intermixed_args()
    options.opponent.resolve(strict=True)
    options.folder.mkdir(parents=True)
    store, side = options.folder / "store", options.side
    boards = [f"bSizes={side}", "bSizeRelProbs=1", "allowRectangleProb=0", f"dataBoardLen={side}"]
    began = time.time()
    summary = katafleet_json(
        *("train", "--katago", options.katago, "--store", store, "--minutes", options.minutes),
        *("--config", "small", "--model-kind", "b6c96", *(f"--set={key}" for key in boards), *options.more),
    )
    exported = sorted(path.stat().st_mtime - began for path in Path(summary["folder"]).glob("nets/*/*.bin.gz"))
    if not exported:
        sys.exit("no net was trained")
    print(f"{summary['nets']} nets, {summary['rows']:,} rows, {summary['samples']:,} samples in {summary['seconds']} s")
    print("nets after (s):", *(f"{seconds:.0f}" for seconds in exported))
    for job in katafleet.status(store).jobs:
        print("Elo:", *(f"{net.elo:+.0f}" for net in job.elo_curve), f"(rating took {job.rating_share_used:.0%})")

    bots = f"nnModelFile0={summary['net']},maxVisits0=100,nnModelFile1={options.opponent},maxVisits1=1"
    keys = f"{bots},bSizes={side},numGamesTotal={options.games}"
    last, _ = katafleet_json("match", "-config", "match", "-override-config", keys, "--no-ray")["bots"]
    print(f"the last net scored {last['points']:g} of {last['games']} against {options.opponent.name} at one visit")


if __name__ == "__main__":
    main()
