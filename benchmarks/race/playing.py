"""Runs `katafleet train` from a random net, and notes when each net was ready."""

import json
import subprocess
import sys
import time
from pathlib import Path

RECIPE = ["--config", "race", "--no-ray", "--min-rows", "4096", "--samples-per-row", "10"]
TRAINER_FLAGS = ["-batch-size", "2048"]


def katafleet_json(command, *arguments):
    line = [sys.executable, "-m", "katafleet", command, "--json", *map(str, arguments)]
    return json.loads(subprocess.check_output(line))


def train(katago, folder, minutes, options, trainer_flags):
    """Return the run's totals, and the nets that were ready within the time, as (seconds, path)."""
    arguments = [*RECIPE, "--minutes", f"{minutes:g}", *options, "--", *TRAINER_FLAGS, *trainer_flags]
    began = time.time()
    summary = katafleet_json("train", "--katago", katago, "--store", folder / "store", *arguments)
    nets = sorted((path.stat().st_mtime - began, path) for path in Path(summary["folder"]).glob("nets/*/*.bin.gz"))
    totals = {name: summary[name] for name in ("games", "rows", "samples", "nets")}
    return {"arguments": arguments, **totals}, [(seconds, path) for seconds, path in nets if seconds <= 60 * minutes]
