"""Draws races as Elo against minutes.

    python -m benchmarks.race.drawing PICTURE RESULT.json [RESULT.json ...]

Each curve is labelled with its file's name.
"""

import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(picture, results):
    """Draw each result's curve, and the reference net at its mean over the results. `results` is by label."""
    figure = Figure(figsize=(7.5, 5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for label, result in results.items():
        seconds, elo, error = ([point[name] for point in result["curve"]] for name in ("seconds", "elo", "error"))
        axes.errorbar([it / 60 for it in seconds], elo, error, marker="o", markersize=4, capsize=2, label=label)
    for same_visits in zip(*(result["references"] for result in results.values()), strict=True):
        elo, visits = statistics.fmean(it["elo"] for it in same_visits), same_visits[0]["visits"]
        axes.axhline(elo, color="grey", linewidth=0.8, linestyle="--")
        text, side = (f"the reference at {visits} visits", "bottom") if visits > 1 else ("at one visit", "top")
        axes.text(0.05, elo, text, color="dimgrey", va=side)
    axes.set(xlabel="Minutes", ylabel="Elo at 100 visits, with one standard error", xlim=(0, None))
    # An early net that lost every game has an error of thousands, which would flatten the rest.
    lowest = min(point["elo"] for result in results.values() for point in result["curve"])
    axes.set_ylim(bottom=lowest - 100)
    axes.legend(loc="lower right")
    figure.savefig(picture)


if __name__ == "__main__":
    draw(sys.argv[1], {path.stem: json.loads(path.read_text()) for path in map(Path, sys.argv[2:])})
