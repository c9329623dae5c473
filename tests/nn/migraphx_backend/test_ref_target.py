"""The real MIGraphX library on its CPU interpreter, where one row of a tiny net takes seconds."""

import gzip
import os
import subprocess
import sys

import pytest

from tests.nn.helpers import TINY_NETS
from tests.nn.migraphx_backend.installed import with_migraphx
from tests.support import DATA, TOOLS

pytestmark = pytest.mark.slow

POSITIONS = 2
LIKE_OTHERS = ("tiny-v12-nbt-mish", "tiny-v13-nbt-mish", "tiny-v15-nbt-mish", "tiny-v17-nbt3tflrs-fson-silu")
"""The other nets have every kind of block and head that these have."""


def script(text, cache):
    header = f"import os; os.environ['KATAFLEET_CACHE'] = {os.fspath(cache)!r}\nfrom tests.nn.helpers import *\n"
    return with_migraphx("-c", header + text)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.thorough] * (name in LIKE_OTHERS)) for name in TINY_NETS]
)
def test_inspect_matches_katago(name, tmp_path):
    expected, positions, actual = (tmp_path / file for file in ("expected.jsonl.gz", "in.jsonl", "out.jsonl"))
    lines = gzip.decompress((DATA / "net-answers" / f"net-{name}.jsonl.gz").read_bytes()).splitlines(keepends=True)
    expected.write_bytes(gzip.compress(b"".join(lines[:POSITIONS])))
    compare = [sys.executable, TOOLS / "compare-oracle"]
    positions.write_bytes(subprocess.check_output([*compare, "--strip", expected]))
    options = ["--model", TINY_NETS[name], "--backend", "migraphx", "--set", "migraphxTarget=ref"]
    inspected = with_migraphx("-m", "katafleet", "inspect", positions, *options)
    assert inspected.returncode == 0, inspected.stderr
    actual.write_text(inspected.stdout)
    compared = subprocess.run([*compare, expected, actual], capture_output=True, text=True, check=False)
    assert compared.returncode == 0, compared.stdout


def test_fp16_graphs_with_padding_and_a_second_net_on_saved_programs_match_the_cpu(tmp_path):
    text = """
import logging; logging.basicConfig(level=logging.INFO)
rows = boards(3, 4, seed=1)
for net in (tiny_net(MIXED), TINY, random_net("tiny", 1)):
    ref = evaluator(net, backend="migraphx", migraphxTarget="ref", useFP16=True, frame=4, max_batch=4, nnBuckets=(1,))
    assert_close(run(ref.slots[0], rows), run(evaluator(net, frame=4).slots[0], rows), 0.05)
    ref.close()
"""
    result = script(text, tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("compiling") == 2


def test_no_activation_hides_a_nan(tmp_path):
    text = """
from dataclasses import replace
import katafleet.nn.evaluator as module

module.self_check = lambda *arguments, **options: None
for activation in ("relu", "mish", "silu"):
    net = replace(TINY, blocks=(), tip=replace(TINY.tip, activation=activation))
    ref = evaluator(net, backend="migraphx", migraphxTarget="ref", useFP16=True, frame=2, max_batch=1)
    rows = boards(1, 2)
    rows.global_features[0, 0] = np.nan
    try:
        run(ref.slots[0], rows)
    except module.NonFiniteError:
        print(activation)
"""
    result = script(text, tmp_path)
    assert result.stdout.split() == ["relu", "mish", "silu"], result.stderr


def test_the_optimistic_policy_matches_the_cpus(tmp_path):
    text = """
rows, net, options = boards(1, 3, seed=1), tiny_net("tiny-v16-nbt-mish-q"), {"frame": 3, "optimistic": True}
ref = evaluator(net, backend="migraphx", migraphxTarget="ref", max_batch=1, **options)
assert_close(run(ref.slots[0], rows), run(evaluator(net, **options).slots[0], rows))
"""
    result = script(text, tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_librarys_own_message_reaches_the_user(tmp_path):
    text = """
from pathlib import Path
from katafleet.nn.migraphx_backend import compiler
from katafleet.nn.graph.onnx_builder import OnnxBuilder

graph, folder = OnnxBuilder("bad"), Path(os.environ["KATAFLEET_CACHE"])
graph.output("y", graph.op("Mish", graph.input("x", np.float32, 1)), 1)
(folder / compiler.GRAPH_FILE).write_bytes(graph.model.SerializeToString())
compiler.compile_in_child(folder, [1], "ref", False, {})
"""
    last_line = script(text, tmp_path).stderr.splitlines()[-1]
    assert "MIGraphX could not compile the net" in last_line
    assert "Unknown operator: Mish" in last_line
