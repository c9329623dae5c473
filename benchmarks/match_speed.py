"""A match between two nets of one shape, against selfplay on the same boards with the same visits.

    python -m benchmarks.match_speed NET_FILE [--games 1000] [--side 9] [--visits 100]

Both run from command to exit with `--no-ray`, and evaluations are divided by that whole time. The second net is the
first under another name, so each has its own evaluator and cache entries. Run it once before, to warm the caches.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from katafleet import nn


def evals_per_s(*arguments):
    began = time.monotonic()
    output = subprocess.check_output([sys.executable, "-m", "katafleet", *map(str, arguments), "--no-ray", "--json"])
    seconds, evals = time.monotonic() - began, json.loads(output)["evals"]
    print(f"{arguments[0]}: {evals:,} evaluations in {seconds:.1f} s, {evals / seconds:,.0f} a second", flush=True)
    return evals / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", type=Path)
    parser.add_argument("--games", type=int, default=1000)
    parser.add_argument("--side", type=int, default=9)
    parser.add_argument("--visits", type=int, default=100)
    options = parser.parse_args()
    shared = f"bSizes = {options.side}\nmaxVisits = {options.visits}\n"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "twin.bin").write_bytes(
            nn.net_bytes(dataclasses.replace(nn.read_net(options.net), name="twin"), compressed=False)
        )
        nets = f"nnModelFile0 = {options.net.resolve()}\nnnModelFile1 = {folder / 'twin.bin'}\n"
        (folder / "match.cfg").write_text(f"@include match\n{shared}{nets}numGamesTotal = {options.games}\n")
        (folder / "selfplay.cfg").write_text(
            f"{shared}komiMean = 7\nnnCacheSizePowerOfTwo = 21\nrootNoiseEnabled = true\n"
        )
        match = evals_per_s("match", "-config", folder / "match.cfg", "-sgf-output-dir", folder / "records")
        flags = ["--model", options.net, "--store", folder / "rows", "--games", options.games]
        selfplay = evals_per_s("run", "--config", folder / "selfplay.cfg", *flags)
    print(f"the match runs at {match / selfplay:.0%} of selfplay's rate")


if __name__ == "__main__":
    main()
