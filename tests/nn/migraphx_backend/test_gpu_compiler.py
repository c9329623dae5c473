"""MIGraphX's real GPU compiler and runtime, for gfx942, on stand-ins for the device's libraries. No kernel runs."""

import os
import pickle
from dataclasses import replace

import pytest

from katafleet.nn import random_net
from katafleet.nn.graph.onnx_graph import graph_and_weights
from katafleet.nn.graph.onnx_layers import GraphStyle
from katafleet.nn.model.description import AttentionBlock, every_block
from tests.nn.helpers import MIXED, TINY, TINY_NETS, tiny_net
from tests.nn.migraphx_backend import stand_ins
from tests.nn.migraphx_backend.gpu_trials import BATCH, FRAME
from tests.nn.migraphx_backend.installed import FOLDER, need_migraphx, with_migraphx
from tests.nn.migraphx_backend.listing import ROCMLIR_FUSES, instructions, kernels_after_convolutions, kernels_by_part

pytestmark = pytest.mark.slow

SLEEP_WHILE_WAITING = 4
"""hipDeviceScheduleBlockingSync"""


def shortened(net, blocks):
    return replace(net, blocks=net.blocks[blocks])


def one_layer_with_shared_keys():
    net = random_net("b10c384h6nbttflrs")
    attention, feed_forward = net.blocks[0].blocks[:2]
    half = attention.key.shape[1] // 2
    shared = {"key": attention.key[:, :half], "value": attention.value[:, :half], "rotary": attention.rotary[:3]}
    layer = replace(attention, kv_heads=3, **shared), feed_forward
    return replace(net, blocks=(replace(net.blocks[0], blocks=layer),))


def with_relu_and_mish():
    net = tiny_net("tiny-v11-res-mish")
    first, second = net.blocks[:2]
    norms = {name: replace(getattr(first, name), activation="relu") for name in ("norm1", "norm2")}
    return replace(net, blocks=(replace(first, **norms), second))


NETS = {
    "v11": with_relu_and_mish,
    "b18c384nbt": lambda: shortened(random_net("b18c384nbt"), slice(2, 3)),
    "b10c384": one_layer_with_shared_keys,
    "v17": lambda: shortened(tiny_net(MIXED), slice(3)),
}
MAX_KERNELS = {
    "v11": {"NCHW": [9, 5, 12, 23], "NHWC": [11, 7, 14, 24]},
    "b18c384nbt": {"NCHW": [9, 19, 24], "NHWC": [11, 25, 25]},
    "b10c384": {"NCHW": [12, 19, 24], "NHWC": [14, 19, 24]},
    "v17": {"NCHW": [13, 14, 8, 3, 24], "NHWC": [14, 16, 8, 3, 24]},
}
"""The limits on the number of kernels before the first block, in each block, and in the heads."""
LAYOUTS = {
    ("NCHW", True): {},
    ("NCHW", False): {"migraphxWinograd": False},
    ("NHWC", True): {"migraphxChannelsLast": True, "migraphxWinograd": True},
    ("NHWC", False): {"migraphxChannelsLast": True},
}
"""Config keys by (layout, masks). Without rocMLIR, MIOpen gets every convolution despite `migraphxWinograd`."""
VARIANTS = {
    "b10c384": (("NCHW", True), ("NHWC", False)),
    "b18c384nbt": (("NHWC", False), ("NCHW", True)),
    "v11": (("NHWC", True), ("NCHW", False)),
    "v17": (("NCHW", False), ("NHWC", True)),
}
"""Each net's keys into LAYOUTS. The first ones cover all four; with the second, convolutions and attention each do."""


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Calls a function of `gpu_trials` in a process of its own."""
    need_migraphx()
    folder = tmp_path_factory.mktemp("stand-ins")
    environment = os.environ | {
        "LD_PRELOAD": " ".join(map(str, stand_ins.build(FOLDER / "root", folder))),
        "KATAFLEET_CACHE": str(folder / "cache"),
        # For each of hipBLASLt's products, the compiler would fill 128 MiB with random numbers.
        "MIGRAPHX_SET_GEMM_PROVIDER": "rocblas",
    }

    def call(name, *arguments):
        (folder / "exchange").write_bytes(pickle.dumps((name, arguments)))
        child = with_migraphx("-m", "tests.nn.migraphx_backend.gpu_trials", folder / "exchange", env=environment)
        assert child.returncode == 0, child.stderr
        return pickle.loads((folder / "exchange").read_bytes())

    return call


def first_weights(net):
    """Return the index of each block's first weight, and then of the heads'. The first two weights are the input's."""
    style = GraphStyle(2, weights_as_inputs=True)
    totals = [len(graph_and_weights(shortened(net, slice(end)), style)[1]) for end in range(len(net.blocks) + 1)]
    return [2 + total - totals[0] for total in totals]


def test_the_shortened_nets_have_every_kind_of_block_and_every_versions_heads():
    def kinds(net):
        blocks = {(type(block), getattr(block, "pooling", None) is None) for block in every_block(net.blocks)}
        return blocks | {len(net.policy.pass_layers), getattr(net.tip, "over_board", "no RMS norm")}

    compiled = set().union(*(kinds(make()) for make in NETS.values()))
    assert set().union(*(kinds(tiny_net(name)) for name in TINY_NETS)) == compiled


@pytest.mark.parametrize("which", [0, pytest.param(1, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", NETS)
def test_a_net_compiles_into_few_kernels_and_runs_through_a_slot(trial, name, which):
    net, variants = NETS[name](), [VARIANTS[name][which]]
    cases = [{"masks": masks, **LAYOUTS[layout, masks]} for layout, masks in variants]
    reports = trial("compile_and_run", net, cases)
    attentions = sum(isinstance(block, AttentionBlock) for block in every_block(net.blocks))
    for variant, (listing, launches) in zip(variants, reports, strict=True):
        program = instructions(listing)
        assert sum("group[tag=attention]" in each.text for each in program) == attentions, variant
        constants = [each.elements for each in program if each.operator == "hip::hip_copy_literal"]
        assert max(constants) <= BATCH * FRAME**2, f"{variant}: larger than one channel of an activation"
        parts, limits = kernels_by_part(listing, first_weights(net)), MAX_KERNELS[name][variant[0]]
        assert all(0 < count <= limit for count, limit in zip(parts, limits, strict=True)), (variant, parts)
        assert launches == [sum(parts) - attentions] * 2, variant
        after = kernels_after_convolutions(program, range(first_weights(net)[-1]))
        unfused = {name for name in after if not ROCMLIR_FUSES.fullmatch(name)}
        assert after and not unfused, variant


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["b18c384nbt", "b10c384"])
def test_weights_as_inputs_cost_no_kernel_and_so_may_be_the_default(trial, name):
    reports = trial("compile_and_run", NETS[name](), [{}, {"migraphxWeightsAsInputs": False}])
    as_inputs, built_in = (sum(each.is_kernel for each in instructions(listing)) for listing, _ in reports)
    assert 0 < as_inputs <= built_in


@pytest.mark.thorough
def test_the_optimistic_policy_compiles_and_runs_through_a_slot(trial):
    ((listing, launches),) = trial("compile_and_run", shortened(TINY, slice(0)), [{"optimistic": True}])
    assert launches == [sum(each.is_kernel for each in instructions(listing))] * 2


def test_a_second_net_of_one_shape_compiles_and_loads_nothing_and_waits_for_no_other_batch(trial):
    first, second = (shortened(net, slice(0)) for net in (TINY, random_net("tiny", 1)))
    few, many = trial("change_nets", first, second, [(8,), (4, 8)])
    assert many.first.device_waits > few.first.device_waits > 0
    for report in (few, many):
        assert (report.compiled, report.second.modules_loaded, report.second.device_waits) == ([], 0, 0)
        assert report.second.blocks_held == report.closing.device_waits == 3
        assert report.afterwards == report.one_batch
        assert report.forty_batches.launches == 40 * report.one_batch.launches > 0
        assert report.forty_batches.device_waits == report.forty_batches.device_bytes == 0
        assert report.left["device_bytes"] == 0
        assert report.left["device_flags"] == SLEEP_WHILE_WAITING
    assert many.second.device_bytes == few.second.device_bytes, "one copy of the weights serves every bucket"
