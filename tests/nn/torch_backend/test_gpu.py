"""What only a real GPU can show. Without one these are skipped, in CI too."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton

from katafleet import nn
from katafleet.configs import parse_config
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.precision import Precision
from katafleet.nn.torch_backend.launch import Launch
from katafleet.worker.engine import load_net, plan_engine
from tests.nn.torch_backend import cases, forward

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def open_checked(net, frame, batch, half=True, optimistic=False, smaller_frames=()):
    """Opening an evaluator compares every bucket with FP32 on the CPU."""
    config = EvaluatorConfig(useFP16=half)
    choice, samples = nn.choose_backend("torch", config), cases.samples(frame)
    return nn.open_evaluator(
        net,
        choice,
        config,
        frame=frame,
        full_frame=False,
        max_batch=batch,
        slots=2,
        make_samples=lambda: samples,
        optimistic=optimistic,
        smaller_frames=smaller_frames,
    )


@pytest.mark.parametrize(
    ("name", "frame", "batch", "half"),
    [("odd", 2, 1, True), ("odd", 9, 200, True), ("wide", 13, 128, True), ("odd", 19, 9, False)],
)
def test_any_net_passes_its_self_check_in_any_frame(name, frame, batch, half):
    evaluator = open_checked(cases.load(name), frame, batch, half)
    assert evaluator.precision is (Precision.FP16 if half else Precision.FP32)
    evaluator.close()


@pytest.mark.parametrize("name", ["tiny-v15-nbt-mish.bin.gz", "tiny-v17-mixed-q-passalive.bin.gz", "wide layers"])
def test_every_kind_of_int8_layer_passes_its_self_check(name):
    config = parse_config("bSizes = 7,9\nbSizeRelProbs = 1,1\nnnPrecision = 8bit")
    net, choice = cases.load(name), nn.choose_backend("auto", config.evaluator)
    evaluator = load_net(net.name, net, config, choice, plan_engine(config, choice, net=net)).evaluator
    assert evaluator.net.rounding.layers == evaluator.net.rounding.possible_layers > 0
    evaluator.close()


@pytest.mark.parametrize("half", [True, False])
def test_smaller_frames_pass_their_self_checks(half):
    net = cases.load("tiny-v17-mixed-q-passalive.bin.gz")
    evaluator = open_checked(net, 19, 128, half, smaller_frames=(2, 9, 16))
    assert evaluator.frames == (2, 9, 16, 19)
    evaluator.close()


@pytest.mark.parametrize("name", ["hopper layers", "hopper bottlenecks"])
def test_the_kernels_for_hopper_agree_in_part_of_a_tile_and_over_several_turns(name):
    """Tuning would only drop a wrong kernel with a warning, so here each op is made to take its last candidate."""
    if torch.version.hip or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the GPU is not a Hopper")
    net = cases.load(name)
    for frame, rows in (2, [6]), (9, [5, 8, 2]), (13, list(range(9)) * 15):
        assert (
            forward.differences(Launch.run, net, frame, False, rows, candidate=-1, vendor="nvidia", device="cuda") == []
        )


def test_the_optimistic_policy_passes_its_self_check():
    evaluator = open_checked(cases.load("tiny-v16-nbt-mish-q.bin.gz"), 9, 128, optimistic=True)
    assert evaluator.slots[0].outputs.policy.shape[1] == 2 * 82
    evaluator.close()


def test_nets_come_and_go_while_one_plays_with_no_compiling_and_no_leak(monkeypatch):
    playing, stop = open_checked(nn.random_net("tiny", 0), 9, 128), threading.Event()
    compiled, results = [], set()
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", lambda **facts: compiled.append(facts))

    def play(slot):
        slot.inputs.planes[:], slot.inputs.global_features[:], slot.inputs.symmetry[:] = 1, 0.5, np.arange(128) % 8
        while not stop.is_set():
            slot.submit(128)
            slot.wait()
            results.add(slot.outputs.policy.tobytes())

    memory = torch.cuda.memory_allocated()
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(play, slot) for slot in playing.slots]
        try:
            for seed in range(1, 20):
                open_checked(nn.random_net("tiny", seed), 9, 128).close()
        finally:
            stop.set()
    assert [future.exception() for future in futures] == [None, None]
    assert (len(results), compiled, torch.cuda.memory_allocated()) == (1, [], memory)
    playing.close()
