"""Chooses the smaller frames in which a net evaluates small boards, so that those cost about their own area.

A net sees only a board's own points, and its convolutions and rotary embeddings only their relative positions. So its
outputs are the same in any frame that holds the board. The arrays of `nn.batch` always have the largest frame, and a
back end crops them as it applies the symmetry.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

from katafleet.nn.model.description import Net, ResidualBlock, every_block
from katafleet.nn.model.summary import flops_per_eval

BoardChances: TypeAlias = Mapping[tuple[int, int], float]
"""The chance that a game has each (width, height)."""

MAX_FRAMES = 4


@dataclass(frozen=True)
class FramePrice:
    """What one more frame costs on some back end."""

    min_saving: float
    """The share of the net's arithmetic that the frame must save."""
    max_frames: int
    attention_block: int = 1
    """Attention works on a multiple of this many points."""


SHARED_KERNELS = FramePrice(0.015, MAX_FRAMES, attention_block=128)
"""For the fused kernels, which share their weights and most of their code between frames."""
OWN_PROGRAMS = FramePrice(0.2, 2)
"""For a back end that compiles and stores the net again for each frame."""


def smaller_frames(net: Net, frame: int, boards: BoardChances, price: FramePrice) -> tuple[int, ...]:
    """Return the sides below `frame` that are worth their price, in ascending order."""
    if _sees_its_frame(net):
        return ()
    shares = _shares_of_evaluations(boards)
    sides = sorted(side for side in shares if side < frame)
    flops = {side: flops_per_eval(net, side, price.attention_block) for side in (*sides, frame)}

    def cost(smaller: Sequence[int]) -> float:
        return _mean(flops, shares, (*smaller, frame)) + len(smaller) * price.min_saving * flops[frame]

    return min((some for count in range(price.max_frames) for some in combinations(sides, count)), key=cost)


def mean_flops(net: Net, frames: Sequence[int], boards: BoardChances) -> float:
    """Return the FLOPs of an average evaluation, if each runs in the first of `frames` that holds its board."""
    return _mean({side: flops_per_eval(net, side) for side in frames}, _shares_of_evaluations(boards), frames)


def _sees_its_frame(net: Net) -> bool:
    """True if a pooled maximum can come from off the board, where it counts -1. Only the identity goes below that."""
    poolings = [block.pooling for block in every_block(net.blocks) if isinstance(block, ResidualBlock)]
    return any(pooling and pooling.norm.activation == "identity" for pooling in (*poolings, net.policy.pooling))


def _shares_of_evaluations(boards: BoardChances) -> dict[int, float]:
    """Return the share for each longer side. A game's length is about proportional to its board's area."""
    total = sum(width * height * chance for (width, height), chance in boards.items())
    shares: dict[int, float] = {}
    for (width, height), chance in boards.items():
        side = max(width, height)
        shares[side] = shares.get(side, 0) + width * height * chance / total
    return shares


def _mean(flops: Mapping[int, int], shares: Mapping[int, float], frames: Sequence[int]) -> float:
    return sum(share * flops[next(it for it in frames if it >= side)] for side, share in shares.items())
