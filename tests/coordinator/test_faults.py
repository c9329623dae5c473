"""A short fault run: each kind once. `python -m benchmarks.faults` is the full one."""

import random

import pytest

from benchmarks.faults import PROCESS_FAULTS, STORE_FAULTS, run_faults, schedule

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1800)
def test_every_kind_of_fault_leaves_exactly_the_games_asked_for(tmp_path, minio, s3_url):
    result = run_faults(tmp_path, minio, schedule(1, random.Random(1)), seed=1, games=72)
    assert result["kinds"].keys() == PROCESS_FAULTS.keys() | STORE_FAULTS.keys()
    games = result["games_asked"] + result["games_of_cancelled_jobs"]
    assert (result["games"], result["duplicate_games"], result["problems"]) == (games, 0, [])
