"""Small boards in smaller frames: the choice of those frames, and the outputs in them."""

from dataclasses import replace

import pytest

from katafleet.nn import random_net
from katafleet.nn.backend import CpuSlot
from katafleet.nn.frames import OWN_PROGRAMS, SHARED_KERNELS, smaller_frames
from katafleet.nn.self_check import SelfCheckError
from tests.nn.helpers import MIXED, TINY, assert_close, boards, evaluator, framed, run, tiny_net


@pytest.mark.parametrize(
    ("chances", "price", "frames"),
    [
        ({(19, 19): 1}, SHARED_KERNELS, ()),
        ({(9, 9): 1}, SHARED_KERNELS, (9,)),
        ({(9, 9): 1000, (19, 19): 1}, OWN_PROGRAMS, (9,)),
        ({(9, 9): 1, (19, 19): 1000}, SHARED_KERNELS, ()),
        ({(9, 19): 1, (19, 19): 1}, SHARED_KERNELS, ()),
        ({(7, 9): 1, (9, 9): 1, (13, 13): 1, (19, 19): 1}, SHARED_KERNELS, (9, 13)),
        ({(9, 9): 1, (13, 13): 1, (19, 19): 1}, OWN_PROGRAMS, (13,)),
        ({(side, side): 1 / side**2 for side in range(2, 20)}, SHARED_KERNELS, (7, 12, 16)),
    ],
)
def test_only_frames_that_save_enough_are_chosen(chances, price, frames):
    assert smaller_frames(TINY, 19, chances, price) == frames


def test_a_transformer_prefers_frames_that_need_fewer_blocks_of_attention():
    chances, price = {(16, 16): 1, (17, 17): 1, (19, 19): 1}, replace(SHARED_KERNELS, max_frames=2)
    assert smaller_frames(TINY, 19, chances, price) == (17,)
    assert smaller_frames(random_net("b10c384h6nbttflrs"), 19, chances, price) == (16,)


def test_a_net_whose_outputs_depend_on_the_frame_gets_no_smaller_one():
    pooling = TINY.policy.pooling
    norm = replace(pooling.norm, activation="identity", bias=pooling.norm.bias - 100)
    net = replace(TINY, policy=replace(TINY.policy, pooling=replace(pooling, norm=norm)))
    assert smaller_frames(net, 7, {(4, 4): 1}, SHARED_KERNELS) == ()
    with pytest.raises(SelfCheckError, match="in a frame of 4"):
        evaluator(net, smaller_frames=(4,))


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_a_board_gets_the_same_outputs_in_every_frame_that_holds_it(backend):
    [slot] = evaluator(tiny_net(MIXED), backend=backend, smaller_frames=(4, 5), optimistic=True).slots
    rows = framed(boards(8, 4), 7)
    for frame in (4, 5):
        assert_close(run(slot, rows, frame), run(slot, rows))


def test_the_self_check_catches_a_back_end_that_crops_a_board(monkeypatch):
    launch = CpuSlot.launch
    monkeypatch.setattr(CpuSlot, "launch", lambda slot, bucket, frame: launch(slot, bucket, 4 if frame == 5 else frame))
    with pytest.raises(SelfCheckError, match="in a frame of 5"):
        evaluator(smaller_frames=(4, 5))
