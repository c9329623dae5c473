"""Tests which layers are quantized to INT8, and what is reported about them."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from katafleet import nn
from katafleet.common.errors import InputError
from katafleet.configs import parse_config
from katafleet.nn.model import description as parts
from katafleet.nn.model.int8 import quantize_weights
from katafleet.nn.precision import Precision
from katafleet.nn.self_check import Reference, SelfCheckError, self_check, tolerance_for
from katafleet.nn.torch_backend import open_backend
from katafleet.nn.torch_backend.calibration import calibrate
from tests.nn.helpers import MI300X, MIXED, boards, tiny_net
from tests.nn.torch_backend import cases

POSITIONS = boards(64, 5)


def rounded_norms(net):
    return [norm.quant_scales is not None for block in net.blocks for norm in (block.norm1, block.norm2)]


def test_a_net_that_tolerates_it_gets_int8_everywhere_and_its_weights_are_integers():
    net = calibrate(tiny_net("tiny-v11-res-mish"), POSITIONS, on_gpu=False).net
    assert (net.rounding.layers, net.rounding.possible_layers, rounded_norms(net)) == (6, 6, [True] * 6)
    assert all(0 < share < 0.5 for share in astuple(net.rounding.shares_of_noise))
    conv, quant_scales = net.blocks[0].conv2, net.blocks[0].norm2.quant_scales
    integers, units = quantize_weights(conv, quant_scales)
    np.testing.assert_allclose(integers * units[:, None, None, None], conv * quant_scales[:, None, None], rtol=1e-5)
    assert (np.abs(integers).max(axis=(1, 2, 3)) == 127).all()


def test_a_layer_that_rounding_ruins_is_the_only_one_not_quantized():
    """Two of the layer's inputs are large and nearly equal, and it computes their difference."""
    net = tiny_net("tiny-v11-res-mish")
    block = net.blocks[0]
    conv1, conv2, scale, bias = (it.copy() for it in (block.conv1, block.conv2, block.norm2.scale, block.norm2.bias))
    bias[:2], scale[:2] = (1000, 1003), 5
    conv2[:, 0] = conv2[:, 0] * 10
    conv2[:, 1] = conv2[:, 0] * (-1000 / 1003)
    block = replace(block, conv1=conv1, conv2=conv2, norm2=replace(block.norm2, scale=scale, bias=bias))
    net = calibrate(replace(net, blocks=(block, *net.blocks[1:])), POSITIONS, on_gpu=False).net
    assert (net.rounding.layers, rounded_norms(net)) == (5, [True, False, True, True, True, True])
    assert net.blocks[0].conv2 is conv2
    assert max(astuple(net.rounding.shares_of_noise)) < 0.5


def test_a_net_with_no_noise_between_symmetries_gets_none():
    net = nn.random_net("tiny")

    def even(conv):
        return np.broadcast_to(conv.mean(axis=(2, 3), keepdims=True), conv.shape).copy()

    block = replace(net.blocks[0], conv1=even(net.blocks[0].conv1), conv2=even(net.blocks[0].conv2))
    net = calibrate(replace(net, conv_in=even(net.conv_in), blocks=(block,)), POSITIONS, on_gpu=False).net
    assert (net.rounding.layers, net.rounding.possible_layers, rounded_norms(net)) == (0, 2, [False, False])


def test_the_error_is_measured_on_other_positions_than_the_ranges():
    positions = POSITIONS.rows(np.arange(64))
    positions.global_features[32:] *= 300
    assert calibrate(tiny_net("tiny-v11-res-mish"), positions, on_gpu=False).net.rounding.layers < 6


def test_the_self_checks_reference_rounds_as_the_back_end_does_and_a_wrong_scale_fails():
    calibration = calibrate(tiny_net(MIXED), POSITIONS, on_gpu=False)
    spec = cases.spec_for(calibration.net, 5, precision=Precision.INT8)
    exact, rounded = (Reference(replace(spec, net=it), calibration.samples) for it in (tiny_net(MIXED), spec.net))
    (slot,) = open_backend(spec).slots
    for name, array in vars(rounded.inputs).items():
        getattr(slot.inputs, name)[:] = array
    slot.launch(len(rounded.inputs.planes), spec.frame)
    near, far = (np.abs(slot.outputs.values - it.outputs.values).mean() for it in (rounded, exact))
    assert near < far / 10

    block = next(it for it in spec.net.blocks if isinstance(it, parts.ResidualBlock))
    clipping = replace(block, norm1=replace(block.norm1, quant_scales=block.norm1.quant_scales / 8))
    wrong = replace(spec.net, blocks=tuple(clipping if it is block else it for it in spec.net.blocks))
    with pytest.raises(SelfCheckError, match="nnPrecision=FP16"):
        self_check(open_backend(replace(spec, net=wrong)).slots, spec, calibration.samples, (9,), label="it", rows=0)


def test_the_tolerance_is_that_of_fp16_unless_rounding_was_measured_near_it():
    net = calibrate(tiny_net(MIXED), POSITIONS, on_gpu=False).net
    quiet, loud = (replace(net, rounding=replace(net.rounding, raw_error=error)) for error in (0.005, 0.02))
    assert tolerance_for(quiet, Precision.INT8) == tolerance_for(tiny_net(MIXED), Precision.FP16)
    assert tolerance_for(loud, Precision.INT8).average == pytest.approx(0.06)


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_a_back_end_without_int8_refuses_by_name(backend):
    with pytest.raises(InputError, match=r"onnxruntime back end has no nnPrecision = 8bit.*--backend torch"):
        nn.choose_backend(backend, parse_config("nnPrecision = 8bit").evaluator, [])


def test_on_amd_auto_takes_torch_and_migraphx_refuses(monkeypatch):
    monkeypatch.setattr("katafleet.nn.choice._check_migraphx", lambda gpu: None)
    config = parse_config("nnPrecision = 8bit").evaluator
    choice = nn.choose_backend("auto", config, [MI300X])
    assert (choice.name, choice.other) == ("torch", None)
    with pytest.raises(InputError, match="migraphx back end has no nnPrecision = 8bit"):
        nn.choose_backend("migraphx", config, [MI300X])
