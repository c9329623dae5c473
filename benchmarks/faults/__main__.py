"""The fault run's command line."""

import argparse
import json
import os
import random
import signal
import tempfile
from pathlib import Path

import benchmarks.faults
from tests.servers import Minio


def main() -> None:
    parser = argparse.ArgumentParser(description=benchmarks.faults.__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--games", type=int, default=500, help="in each job")
    parser.add_argument("--gated", action="store_true", help="strike the gates of one job")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the store and the logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        (folder / "minio").mkdir(parents=True)
        with Minio(folder / "minio") as minio:
            os.environ.update(minio.environment())
            rounds = benchmarks.faults.schedule(options.faults, random.Random(options.seed))
            result = benchmarks.faults.run_faults(folder, minio, rounds, options.seed, options.games, options.gated)
            print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
