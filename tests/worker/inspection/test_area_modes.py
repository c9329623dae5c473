"""Follows KataGo 1.18's territory rule from a net's header or a config to the score and the net's inputs."""

import json
from dataclasses import replace

import pytest

from katafleet.configs import parse_config
from katafleet.nn import choose_backend, read_net
from katafleet.nn.model.writer import net_bytes
from katafleet.worker.inspection.evaluation import evaluate_positions
from katafleet.worker.inspection.queries import read_queries
from tests.support import DATA

# Black's corner stone has one liberty, A1, which only Black touches.
QUERY = {
    "id": "ko mouth",
    "boardXSize": 5,
    "boardYSize": 5,
    "komi": 0,
    "rules": {"ko": "SIMPLE", "scoring": "TERRITORY", "tax": "NONE", "suicide": False, "hasButton": False},
    "initialStones": [["B", "A2"], ["B", "B1"], ["W", "B2"], ["W", "C1"]],
    "initialEncorePhase": 2,
}


@pytest.fixture
def inspect(tmp_path):
    def inspect(flag, key="auto", **changes):
        net = replace(read_net(DATA / "nets/tiny-v15-nbt-mish.bin.gz"), exclude_territory_adjacent_to_atari=flag)
        (tmp_path / "net.bin").write_bytes(net_bytes(net))
        (tmp_path / "query.jsonl").write_text(json.dumps(QUERY | changes))
        config = parse_config(f"excludeTerritoryAdjacentToAtari = {key}")
        queries, choice = read_queries(tmp_path / "query.jsonl"), choose_backend("onnxruntime", config.evaluator)
        return next(evaluate_positions(queries, config, read_net(tmp_path / "net.bin"), choice, None))

    return inspect


def test_the_key_overrides_the_net_and_a_line_overrides_both(inspect):
    old, new = inspect(False), inspect(True)
    assert new["score"] == old["score"] + 1
    assert new["spatial"] != old["spatial"] and new["net"] != old["net"]
    assert (inspect(False, "true"), inspect(True, "false")) == (new, old)
    assert inspect(False, "false", excludeTerritoryAdjacentToAtari=True) == new
