"""Boil a folder of selfplay output down to the statistics of tools/compare-selfplay, as JSON.

Usage, from the repository's root: python -m benchmarks.sameness.summary FOLDER
"""

import json
import math
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np

_TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "compare-selfplay"))
LIMIT: float = _TOOL["LIMIT"]
RARE: int = _TOOL["RARE"]


def summarize(folder: Path) -> dict[str, Any]:
    """Each statistic has its mean, its standard error, and the number of games in which it is not zero."""
    arrays, games = _TOOL["load"](folder)
    statistics = {
        name: [*(float(f"{value:.6g}") for value in _TOOL["estimate"](top, bottom)), int(np.count_nonzero(top))]
        for name, top, bottom in _TOOL["statistics"](arrays, games)
    }
    return {"games": len(games), "statistics": statistics}


def distances(ours: dict[str, Any], katago: dict[str, Any]) -> dict[str, float]:
    """In standard errors, for each statistic of two summaries that is not too rare to judge."""
    found, share = {}, ours["games"] / katago["games"]
    for name, (mean, error, seen_in) in katago["statistics"].items():
        our_mean, our_error, we_saw_in = ours["statistics"][name]
        if max(we_saw_in, seen_in * share) >= RARE:
            # A small run that lacks the rare games underrates its own error. The large run knows better.
            our_error = max(our_error, error / math.sqrt(share))
            found[name] = abs(our_mean - mean) / (math.hypot(error, our_error) + 1e-6)
    return found


if __name__ == "__main__":
    print(json.dumps(summarize(Path(sys.argv[1]))).replace("], ", "],\n"))
