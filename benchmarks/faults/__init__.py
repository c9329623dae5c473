"""The seeded fault run: `python -m benchmarks.faults [--faults 1000] [--seed 0] [--gated]`.

`katafleet serve` plays small jobs, one after another, on a three-node Ray cluster with MinIO as the store, while
everything around it is broken in a seeded order. Each job must end with exactly its games, none twice, all files valid.
What cannot be rebuilt must be named by `verify`, and is then put back as from a backup.
With `--gated` the jobs are gates, and each must give the right verdict before its net plays.
"""

import contextlib
import random
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.faults.fleet import FaultyFleet
from benchmarks.faults.gated_fleet import GatedFleet
from benchmarks.faults.process_faults import PROCESS_FAULTS
from benchmarks.faults.store_faults import STORE_FAULTS
from tests.coordinator.clusters import RayOnLoopback
from tests.servers import FaultProxy

__all__ = ["PROCESS_FAULTS", "STORE_FAULTS", "run_faults", "schedule"]


def schedule(faults: int, rng: random.Random) -> list[list[str]]:
    """Rounds of faults that strike together: some of the store's, then one of a process. Every kind is in it."""

    def drawn(table: dict[str, tuple[float, Any]]) -> list[str]:
        kinds = [kind for kind, (share, _) in table.items() for _ in range(max(1, round(faults * share / 100)))]
        return rng.sample(kinds, len(kinds))

    rounds = [[kind] for kind in drawn(PROCESS_FAULTS)]
    others = drawn(STORE_FAULTS)
    others += rng.choices(list(STORE_FAULTS), k=max(0, faults - len(rounds) - len(others)))
    for kind in others:
        rng.choice(rounds).insert(0, kind)
    return rounds


def strike(fleet: FaultyFleet, kinds: list[str]) -> None:
    """Each fault is seen to take effect before this returns."""
    fleet.victim()
    with contextlib.ExitStack() as effects:
        for kind in kinds[:-1]:
            effects.enter_context(STORE_FAULTS[kind][1](fleet))
        while not PROCESS_FAULTS[kinds[-1]][1](fleet):
            pass


def run_faults(
    folder: Path, minio: Any, rounds: list[list[str]], seed: int, games: int, gated: bool = False
) -> dict[str, Any]:
    """This process's environment must point boto3 at `minio`."""
    began, struck = time.monotonic(), Counter[str]()
    with (
        FaultProxy(minio.endpoint) as proxy,
        RayOnLoopback(minio.environment(proxy.endpoint) | {"WRONG_DEVICES": str(folder)}) as ray,
    ):
        fleet = (GatedFleet if gated else FaultyFleet)(
            folder, minio.new_bucket(), proxy, ray, games, random.Random(seed)
        )
        try:
            for kinds in rounds:
                print(
                    f"{time.monotonic() - began:5.0f} s, {struck.total():4} faults: {', '.join(kinds)}", file=sys.stderr
                )
                strike(fleet, kinds)
                struck.update(kinds)
            result = fleet.finish()
        finally:
            fleet.serve.__exit__(None)
    return {
        "seed": seed,
        "faults": struck.total(),
        "kinds": dict(sorted(struck.items())),
        **result,
        "seconds": round(time.monotonic() - began),
    }
