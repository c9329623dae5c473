"""Compares `inspect` with KataGo's reference output, using `tools/compare-oracle`."""

import gzip
import json
import subprocess
import sys

import pytest

from katafleet.configs import load_config, parse_config
from katafleet.nn import choose_backend, read_net
from katafleet.worker.inspection.evaluation import evaluate_positions
from katafleet.worker.inspection.queries import read_queries
from tests.support import DATA, SERVERS, SHARED, TOOLS, need

TINY = sorted(path.name.split(".")[0] for path in (DATA / "nets").glob("tiny-*"))
TRAINED = ["g170-b6c96", "b7c96h3tfrs-test5-cnorm", "b7c96h6kv3qk32v16tflrs-fson-bnh", "b10c384h6nbttflrs"]


def net_file(name):
    folders = (DATA / "nets", SHARED / "nets", SERVERS / "nets")
    found = [path for folder in folders for path in folder.glob(f"{name}*")]
    need(found, f"the net {name} is in none of {', '.join(map(str, folders))}")
    return min(found, key=lambda path: len(path.name))


def compare(expected, name, backend, folder, config=None, visits=None):
    config = config or parse_config("")
    choice = choose_backend(backend, config.evaluator)
    lines = evaluate_positions(read_queries(expected), config, read_net(net_file(name)), choice, visits)
    (folder / "actual.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    command = [sys.executable, TOOLS / "compare-oracle", expected, folder / "actual.jsonl"]
    verdict = subprocess.run(command, capture_output=True, text=True, check=False)
    assert verdict.returncode == 0, verdict.stdout


@pytest.mark.parametrize("name", TINY)
def test_sampled_evaluations_are_katagos(name, tmp_path):
    compare(DATA / "net-answers" / f"net-{name}.jsonl.gz", name, "onnxruntime", tmp_path)


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
@pytest.mark.parametrize("name", TINY + TRAINED)
@pytest.mark.slow
def test_all_evaluations_are_katagos(name, backend, shared, tmp_path):
    config = parse_config("useFP16 = false\nnnMaxBatchSize = 4")
    compare(shared / "oracle" / f"net-{name}.jsonl.gz", name, backend, tmp_path, config)


@pytest.mark.parametrize("sample", ["search", "match-search"])
@pytest.mark.slow
def test_sampled_searches_are_katagos(sample, tmp_path):
    name, folder = "tiny-v15-nbt-mish", DATA / "search-answers"
    config = load_config(str(folder / f"{sample}.cfg"))
    compare(folder / f"{sample}-{name}.jsonl.gz", name, "onnxruntime", tmp_path, config, visits=200)


@pytest.mark.parametrize(("name", "count"), [("g170-b6c96", 30), ("b7c96h3tfrs-test5-cnorm", 5)])
@pytest.mark.slow
def test_searches_are_katagos(name, count, shared, tmp_path):
    # Only a part of each file, since a search takes seconds on a CPU.
    lines = gzip.decompress((shared / "oracle" / f"search-{name}.jsonl.gz").read_bytes()).splitlines()
    expected = tmp_path / "expected.jsonl"
    expected.write_bytes(b"\n".join(lines[:: len(lines) // count]))
    compare(expected, name, "onnxruntime", tmp_path, load_config(str(shared / "oracle" / "search.cfg")), visits=200)
