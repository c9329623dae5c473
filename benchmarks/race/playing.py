"""Runs `katafleet train` from a random net, and notes when each net was ready."""

import json
import subprocess
import sys
import time
from pathlib import Path

from katafleet.configs import load_config

RECIPE = "--config race --model-kind b10c128-mish --min-rows 4096 --samples-per-row 12 --no-ray"
TRAINER_FLAGS = (
    "-batch-size 2048 -use-bf16 -soft-policy-weight-scale 4 -head-lr-factor 1 "
    "-use-muon -no-lr-warmup -lr-schedule (0,12),(3500K,8),(5200K,5),(6200K,2.5)"
)
VISITS_KEYS = ["cheapSearchProb", "cheapSearchVisits", "reducedVisitsMin", "nnCacheSizePowerOfTwo"]
"""The keys outside a config's search section that go with its visits."""


def katafleet_json(command, *arguments):
    line = [sys.executable, "-m", "katafleet", command, "--json", *map(str, arguments)]
    return json.loads(subprocess.check_output(line))


def search_settings(config_name):
    """Return the options that give the recipe another config's searches, on the recipe's own board and rules."""
    config, own = load_config(config_name), load_config("race")
    texts, own_texts = config.texts(), own.texts()
    keys = [*config.settings()["search"], *VISITS_KEYS]
    return [f"--set={key}={texts[key]}" for key in keys if texts.get(key) != own_texts.get(key)]


def train(katago, folder, minutes, options, trainer_flags):
    """Return the run's totals, and the nets that were ready within the time, as (seconds, path)."""
    arguments = [*RECIPE.split(), "--minutes", f"{minutes:g}", *options, "--", *TRAINER_FLAGS.split(), *trainer_flags]
    began = time.time()
    summary = katafleet_json("train", "--katago", katago, "--store", folder / "store", *arguments)
    nets = sorted((path.stat().st_mtime - began, path) for path in Path(summary["folder"]).glob("nets/*/*.bin.gz"))
    totals = {name: summary[name] for name in ("games", "rows", "samples", "nets")}
    return {"arguments": arguments, **totals}, [(seconds, path) for seconds, path in nets if seconds <= 60 * minutes]
