"""The fused path against the FP32 reference, in Triton's interpreter."""

import multiprocessing
import pydoc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from katafleet.common.errors import InputError
from katafleet.nn.torch_backend.fusion import fuse
from tests.nn.torch_backend import cases


class Interpreted:
    """Unpickles as `interpreted.differences`, so that only the other process imports that module."""

    def __reduce__(self):
        return pydoc.locate, ("tests.nn.torch_backend.interpreted.differences",)


@pytest.fixture(scope="module")
def differences():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *arguments, large_tiles, vendor="nvidia", **options: pool.submit(
            Interpreted(), *arguments, candidate=0 if large_tiles else None, vendor=vendor, **options
        ).result()


@pytest.mark.parametrize("large_tiles", [False, True])
@pytest.mark.parametrize("name", ["tiny-v15-nbt-mish.bin.gz", "tiny-v17-mixed-q-passalive.bin.gz", "odd", "wide"])
@pytest.mark.slow
def test_every_kind_of_block_agrees_on_small_boards_and_padding(differences, name, large_tiles):
    assert differences(name, 3, False, [5, 8, 2], large_tiles=large_tiles) == []


@pytest.mark.parametrize("name", ["tiny-v11-res-mish.bin.gz", "tiny-v16-nbt-mish-q.bin.gz"])
def test_the_optimistic_policy_agrees(differences, name):
    assert differences(name, 3, False, [5, 2], large_tiles=False, optimistic=True) == []


@pytest.mark.parametrize(
    ("name", "layers", "large_tiles", "vendor"),
    [
        ("tiny-v17-mixed-q-passalive.bin.gz", slice(None), True, "nvidia"),
        ("tiny-v11-res-mish.bin.gz", slice(None, None, 2), False, "amd"),
        ("wide layers", slice(None), False, "nvidia"),
        pytest.param("wide layers", slice(1), True, "amd", marks=pytest.mark.slow),
        pytest.param("wide layers", slice(1, 2), True, "nvidia", marks=pytest.mark.slow),
        pytest.param("tiny-v15-nbt-mish.bin.gz", slice(None), False, "nvidia", marks=pytest.mark.slow),
    ],
)
def test_any_choice_of_int8_layers_agrees(differences, name, layers, large_tiles, vendor):
    assert differences(name, 3, False, [5, 8, 2], large_tiles=large_tiles, vendor=vendor, int8=layers) == []


@pytest.mark.slow
def test_a_whole_head_agrees_over_three_blocks_of_points_without_masks(differences):
    assert differences("tiny-v17-mixed-q-passalive.bin.gz", 17, True, [6], large_tiles=False) == []


@pytest.mark.slow
def test_the_portable_kernels_agree_where_they_stand_in_for_a_wide_feed_forward(differences):
    assert differences("hopper layers", 3, False, [5, 2], large_tiles=True, hopper=True) == []


def test_all_symmetries_agree(differences):
    assert differences("tiny-v11-res-mish.bin.gz", 4, False, list(range(8)), large_tiles=False) == []


@pytest.mark.parametrize("name", ["tiny-v17-mixed-q-passalive.bin.gz", "odd"])
def test_a_smaller_frame_agrees_with_the_reference_in_the_largest(differences, name):
    assert differences(name, 3, False, [5, 8, 2], large_tiles=False, outer_frame=5, optimistic=name == "odd") == []


def test_the_smallest_frame_agrees_without_masks(differences):
    assert differences("odd", 2, True, [6], large_tiles=False) == []


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
@pytest.mark.slow
def test_attention_agrees_over_several_blocks_of_keys_some_of_them_off_the_board(differences, vendor):
    assert (
        differences("tiny-v17-mixed-q-passalive.bin.gz", 13, False, [0, 3, 8], large_tiles=False, vendor=vendor) == []
    )


def test_huge_attention_heads_are_refused_with_a_remedy():
    net = cases.wide_net()
    huge = replace(net.blocks[0], value=np.zeros((290, 600), np.float32), out=np.zeros((600, 290), np.float32))
    with pytest.raises(InputError, match=r"heads of size 300.*useFP16=false"):
        fuse(replace(net, blocks=(huge,)), [3], False, torch.device("cpu"))
