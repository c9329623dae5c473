import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from katafleet.nn import random_net
from katafleet.nn.backend import host_buffers
from katafleet.nn.batch import LOSS, WIN
from katafleet.nn.graph.onnx_builder import OnnxBuilder
from katafleet.nn.graph.onnx_graph import build_graph
from katafleet.nn.graph.onnx_layers import GraphStyle, Layers
from katafleet.nn.model.description import AttentionBlock, arrays_of
from katafleet.nn.model.summary import flops_per_eval
from katafleet.nn.onnxruntime_backend import Session
from katafleet.nn.precision import Precision
from katafleet.nn.symmetry import symmetry_tables
from tests.nn.helpers import MIXED, TINY, TINY_NETS, assert_close, boards, evaluator, run, tiny_net
from tests.support import DATA, TOOLS, katafleet


def outputs_of(net, style, rows):
    outputs = host_buffers(len(rows.planes), style.frame)[1]
    Session(net, style).run(rows, outputs, len(rows.planes))
    return outputs


def compare_with_katago(answers, net, folder, *, half):
    compare = [sys.executable, TOOLS / "compare-oracle"]
    (folder / "in.jsonl").write_bytes(subprocess.check_output([*compare, "--strip", answers]))
    options = ["--model", net, "--backend", "onnxruntime", "--set", f"useFP16={half}"]
    (folder / "out.jsonl").write_text(katafleet("inspect", folder / "in.jsonl", *options).stdout)
    command = [*compare, answers, folder / "out.jsonl", *["--half"] * half]
    compared = subprocess.run(command, capture_output=True, text=True, check=False)
    assert compared.returncode == 0, compared.stdout


@pytest.mark.parametrize("name", [MIXED, "tiny-v15-nbt-mish"])
def test_the_fp16_graph_matches_katago(name, tmp_path):
    compare_with_katago(DATA / "net-answers" / f"net-{name}.jsonl.gz", TINY_NETS[name], tmp_path, half=True)


def test_symmetries_have_katagos_numbers():
    turn, turn_back = symmetry_tables(3)
    where_the_point_1_0_goes = [divmod(int(index), 3)[::-1] for index in turn_back[:, 1]]
    assert where_the_point_1_0_goes == [(1, 0), (1, 2), (1, 0), (1, 2), (0, 1), (2, 1), (0, 1), (2, 1)]
    assert [int(index) for index in turn_back[:, 0]] == [0, 6, 2, 8, 0, 2, 6, 8]
    assert (np.take_along_axis(turn, turn_back, axis=1) == np.arange(9)).all()


@pytest.mark.parametrize("name", TINY_NETS)
def test_every_style_computes_the_same(name):
    net, rows = tiny_net(name), boards(3, 7, full_frame=True)
    plain = outputs_of(net, GraphStyle(7), rows)
    assert_close(outputs_of(net, GraphStyle(7, full_frame=True, winograd=True), rows), plain)
    assert_close(outputs_of(net, GraphStyle(7, precision=Precision.FP16), rows), plain, 0.05)


@pytest.mark.parametrize("frame", [2, 3, 4, 5, 8, 19])
def test_winograd_fits_any_frame(frame):
    rows = boards(3, frame)
    assert_close(
        outputs_of(TINY, GraphStyle(frame, winograd=True), rows), outputs_of(TINY, GraphStyle(frame), rows), 1e-5
    )


@pytest.mark.parametrize("name", [MIXED, "tiny-v11-res-mish", "tiny-v17-nbt3tflrs-fson-silu-rsnh"])
def test_the_frame_around_a_board_changes_nothing(name):
    small = boards(8, 5, full_frame=True)
    framed = replace(small, planes=np.pad(small.planes.reshape(8, 5, 5), ((0, 0), (0, 3), (0, 3))).reshape(8, -1))
    alone, inside = outputs_of(tiny_net(name), GraphStyle(5), small), outputs_of(tiny_net(name), GraphStyle(8), framed)
    on_board = np.flatnonzero(framed.planes[0] & 1)
    assert_close(
        replace(inside, policy=inside.policy[:, [*on_board, -1]], ownership=inside.ownership[:, on_board]), alone
    )


def test_attention_without_rotation_equals_that_with_zero_angles():
    def with_rotary(change):
        net = tiny_net(MIXED)
        blocks = [replace(b, rotary=change(b.rotary)) if isinstance(b, AttentionBlock) else b for b in net.blocks]
        return outputs_of(replace(net, blocks=tuple(blocks)), GraphStyle(5), boards(2, 5))

    assert_close(with_rotary(lambda rotary: None), with_rotary(np.zeros_like))


@pytest.mark.parametrize("name", [MIXED, "tiny-v11-res-mish", "tiny-v17-nbt3tflrs-fson-silu-rsnh"])
def test_the_fp16_graph_avoids_migraphxs_known_faults(name):
    model = build_graph(tiny_net(name), GraphStyle(9, precision=Precision.FP16))
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model).graph
    halves = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    in_half = [node for node in graph.node if node.output[0] in halves]
    shapes = {constant.name: constant.dims for constant in graph.initializer}
    widths = [shapes[node.input[1]][0] for node in in_half if node.op_type == "Conv"]
    assert widths and all(width % 32 == 0 for width in widths)
    assert not [node for node in in_half if node.op_type.startswith(("Reduce", "Global", "Sqrt", "Exp"))]
    assert not {"Mish", "Softplus", "Swish", "RMSNormalization"} & {node.op_type for node in graph.node}
    assert {node.op_type for node in graph.node if node.output[0] in ("policy", "values", "ownership")} == {"Reshape"}


@pytest.mark.parametrize("activation", ["relu", "silu", "mish"])
def test_an_activation_is_right_over_the_whole_range_and_hides_no_overflow(activation):
    x = np.float32([-5e5, -200, -80, -20, -3, -0.1, 0, 0.1, 3, 19, 21, 100, 5e5, np.nan, np.inf, -np.inf])
    graph = OnnxBuilder("activation")
    layers = Layers(graph, GraphStyle(1, precision=Precision.FP16), graph.constant(np.ones((1, 1, 1, 1))), 1)
    graph.output("y", layers.activation(graph.input("x", np.float32, len(x)), activation), len(x))
    ((y,),) = onnxruntime.InferenceSession(graph.model.SerializeToString()).run(None, {"x": x[None]})
    x = np.float64(x[:-3])
    gate = {"relu": x > 0, "silu": np.exp(-np.logaddexp(0, -x)), "mish": np.tanh(np.logaddexp(0, x))}[activation]
    np.testing.assert_allclose(y[:-3], x * gate, rtol=1e-5, atol=1e-6)
    assert not np.isfinite(y[-3:]).any()


def test_attention_is_in_the_pattern_that_migraphx_fuses():
    nodes = build_graph(tiny_net(MIXED), GraphStyle(9, precision=Precision.FP16)).graph.node
    readers = {node.output[0]: [other for other in nodes if node.output[0] in other.input] for node in nodes}
    starts = [node for node in nodes if any(n.op_type == "Softmax" for n in readers[node.output[0]])]
    assert starts
    for add in starts:
        (product,) = (node for node in nodes if node.output[0] == add.input[0])
        chain = [product]
        for _ in range(3):
            (reader,) = readers[chain[-1].output[0]]
            chain.append(reader)
        assert [node.op_type for node in chain] == ["MatMul", "Add", "Softmax", "MatMul"]


def test_a_convnet_may_go_beyond_the_range_of_fp16():
    tip = replace(TINY.tip, scale=TINY.tip.scale / 1e5)
    net = replace(TINY, global_in=TINY.global_in * 1e5, blocks=TINY.blocks[:1], tip=tip)
    rows = boards(4, 5)
    assert np.abs(rows.global_features @ net.global_in).max() > np.finfo(np.float16).max
    assert_close(
        outputs_of(net, GraphStyle(5, precision=Precision.FP16), rows), outputs_of(net, GraphStyle(5), rows), 0.01
    )


@pytest.mark.parametrize("architecture", ["tiny", "b6c96", "b10c384h6nbttflrs"])
def test_a_random_net_is_near_even_and_safe_in_fp16(architecture):
    outputs = run(evaluator(random_net(architecture), frame=4, max_batch=4, useFP16=True).slots[0], boards(4, 4))
    assert 0.01 < np.abs(outputs.policy).max() < 0.6
    assert np.abs(outputs.values[:, WIN] - outputs.values[:, LOSS]).max() < 0.6


@pytest.mark.parametrize(("architecture", "gflop"), [("b6c96", 0.7), ("b10c384h6nbttflrs", 9.6), ("b18c384nbt", 19)])
def test_random_nets_cost_what_the_real_ones_do(architecture, gflop):
    assert flops_per_eval(random_net(architecture), 19) / 1e9 == pytest.approx(gflop, rel=0.03)


def test_a_seed_makes_the_net():
    first, again, other = (next(arrays_of(random_net("tiny", seed))) for seed in (5, 5, -5))
    assert (first == again).all() and (first != other).any()
