"""Compares the board and the features with KataGo's reference output, using tools/compare-oracle."""

import json
import subprocess
import sys

import pytest

from katafleet.worker.inspection.describe import describe
from katafleet.worker.inspection.queries import read_queries, to_position
from tests.support import DATA, TOOLS


def compare(reference, folder):
    answers = folder / "answers.jsonl"
    lines = ({"id": query.id, **describe(to_position(query, False), query)} for query in read_queries(reference))
    answers.write_text("\n".join(map(json.dumps, lines)))
    command = [sys.executable, TOOLS / "compare-oracle", reference, answers]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_sample_of_positions_matches_katago(tmp_path):
    compare(DATA / "positions.jsonl.gz", tmp_path)


@pytest.mark.slow
def test_all_positions_match_katago(shared, tmp_path):
    compare(shared / "oracle" / "positions.jsonl.gz", tmp_path)
