"""The race: how strong a 9x9 net `katafleet train` makes in eight minutes, from a random one.

    python -m benchmarks.race KATAGO REFERENCE_NET FOLDER [--minutes 8] [--train "OPTIONS"] [--trainer "FLAGS"]

It writes `result.json` and `curve.png` to the new folder. `--train` and `--trainer` add to the recipe, and override it.
Run it for a minute before, so that the caches are warm.
"""

import argparse
import json
import shlex
import sys
from pathlib import Path

from benchmarks.race.drawing import draw
from benchmarks.race.playing import search_settings, train
from benchmarks.race.rating import checkpoints, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("katago")
    parser.add_argument("reference", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--side", type=int, default=9, help="A smaller board tries an idea in less time.")
    parser.add_argument("--games", type=int, default=50, help="The games between two of the earlier nets.")
    parser.add_argument("--search-of", metavar="CFG", help="Play with this config's visits and search settings.")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--train", type=shlex.split, default=[], metavar="OPTIONS")
    parser.add_argument("--trainer", type=shlex.split, default=[], metavar="FLAGS")
    options = parser.parse_args()
    options.reference.resolve(strict=True)
    folder, side = options.folder.resolve(), options.side
    folder.mkdir(parents=True)

    board = [f"--set=bSizes={side}", f"--set=dataBoardLen={side}"] * (side != 9)
    search = search_settings(options.search_of) if options.search_of else []
    more = [*board, *search, "--backend", options.backend, *options.train]
    result, nets = train(options.katago, folder, options.minutes, more, options.trainer)
    if not nets:
        sys.exit("no net was trained in time")
    print("{nets} nets, {games:,} games, {rows:,} rows, {samples:,} samples".format(**result))
    print("nets after (s):", *(f"{seconds:.0f}" for seconds, _ in nets), flush=True)

    result |= rate(checkpoints(nets), options.reference, folder, side, options.games, options.backend)
    (folder / "result.json").write_text(json.dumps(result, indent=1) + "\n")
    draw(folder / "curve.png", {folder.name: result})
    for point in result["curve"]:
        print("{seconds:5.0f} s: {elo:+5} +/- {error}".format(**point))
    for it in result["references"]:
        line = (
            "the reference at {visits} visits: {elo:+} +/- {error}; the last net scored {last_net_points:g} of {games}"
        )
        print(line.format(**it))


if __name__ == "__main__":
    main()
