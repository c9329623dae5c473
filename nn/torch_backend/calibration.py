"""Calibrates a net for INT8: quantizes as many layers as the error limit allows, by trying them in plain torch."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from katafleet.nn.batch import LOSS, SCORE_MEAN, SYMMETRIES, WIN, Inputs, Outputs
from katafleet.nn.model.description import Differences, Floats, Net, Rounding
from katafleet.nn.model.int8 import Source, choose_quant_scales, weights_after, with_int8
from katafleet.nn.self_check import MIN_TYPICAL_SIZE, meaningful_outputs, rms
from katafleet.nn.torch_backend.fusion import layers_for_int8
from katafleet.nn.torch_backend.gpu import setup_device
from katafleet.nn.torch_backend.plain import PlainNet

MAX_SHARE_OF_NOISE = 0.5
"""The limit on the quantization error, as a fraction of the net's noise between symmetries."""
_GROUPS = 12
"""If not all layers can be INT8, they are tried in about this many groups of neighbouring layers."""
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Calibration:
    """A net with some layers quantized to INT8, and positions for its self-check."""

    net: Net
    samples: Inputs
    """The positions with the least quantization error. On a sharp one, two correct back ends can differ widely."""

    @property
    def share_of_noise(self) -> float:
        """The largest of the policy, win rate and score errors, relative to the noise. It is NaN if any of them is."""
        assert self.net.rounding
        return float(np.max(astuple(self.net.rounding.shares_of_noise)))


def calibrate(net: Net, positions: Inputs, *, on_gpu: bool) -> Calibration:
    """Quantize as many of the net's layers as `MAX_SHARE_OF_NOISE` allows.

    The first half of the positions sets the quantization scales, and the second measures the error. No game may have
    positions in both halves.
    """
    with setup_device() if on_gpu else nullcontext(torch.device("cpu")) as device:
        return _calibrate(net, positions, device)


def _calibrate(net: Net, positions: Inputs, device: torch.device) -> Calibration:
    first, second = map(positions.rows, np.array_split(np.arange(len(positions.planes)), 2))
    blocks, ranges = layers_for_int8(net), dict[Source, torch.Tensor]()

    def observe(source: Source, values: torch.Tensor) -> None:
        if source in blocks:
            largest = values.abs().flatten(0, -2).amax(0)
            ranges[source] = torch.maximum(ranges.get(source, largest), largest)

    _evaluate(net, first, device, observe)
    quant_scales, sizes = dict[Source, Floats](), dict[Source, int]()
    for source, block in blocks.items():
        weights = weights_after(source, block)
        quant_scales[source] = choose_quant_scales(source, ranges[source].cpu().numpy(), weights)
        sizes[source] = weights.size

    held_out = _ErrorMeter(net, quant_scales, second, device)
    if (everywhere := held_out.measure(list(blocks))).share_of_noise < MAX_SHARE_OF_NOISE:
        return everywhere
    for_ranking = _ErrorMeter(net, quant_scales, first, device)

    def error_for_gain(group: Sequence[Source]) -> float:
        """Return the group's squared error per weight. Squared errors and time saved both add up, roughly."""
        return for_ranking.measure(group).share_of_noise ** 2 / sum(sizes[source] for source in group)

    groups = sorted(_groups(list(blocks)), key=error_for_gain)

    def with_best(count: int) -> Calibration:
        return held_out.measure([source for group in groups[:count] for source in group])

    def is_too_many(count: int) -> bool:
        return not with_best(count).share_of_noise < MAX_SHARE_OF_NOISE

    return with_best(bisect_left(range(1, len(groups)), True, key=is_too_many))


def _groups(layers: Sequence[Source]) -> list[list[Source]]:
    """Split the layers into groups of neighbours, each with layers of one kind."""
    size = max(1, math.ceil(len(layers) / _GROUPS))
    kinds = [[layer for layer in layers if type(layer) is kind] for kind in dict.fromkeys(map(type, layers))]
    return [kind[start : start + size] for kind in kinds for start in range(0, len(kind), size)]


class _ErrorMeter:
    """Measures how quantizing some layers changes a net's outputs on one set of positions."""

    def __init__(self, net: Net, quant_scales: dict[Source, Floats], positions: Inputs, device: torch.device) -> None:
        self._net, self._quant_scales, self._positions, self._device = net, quant_scales, positions, device
        self._exact = _evaluate(net, positions, device)
        self._meaningful = meaningful_outputs(positions, optimistic=False)
        turns = 1 + np.arange(len(positions.symmetry), dtype=np.int32) % (SYMMETRIES - 1)
        turned = replace(positions, symmetry=(positions.symmetry + turns) % SYMMETRIES)
        self._noise = self._differences(_evaluate(net, turned, device))

    def measure(self, layers: Sequence[Source]) -> Calibration:
        rounded = with_int8(self._net, {source: self._quant_scales[source] for source in layers})
        outputs = _evaluate(rounded, self._positions, self._device)
        raw_error, worst_of_rows = 0.0, np.zeros(len(outputs.values))
        for name, meaningful in self._meaningful.items():
            expected, found = (getattr(it, name) * meaningful for it in (self._exact, outputs))
            errors = np.abs(found - expected)
            raw_error = max(raw_error, rms(errors[meaningful]) / max(rms(expected[meaningful]), MIN_TYPICAL_SIZE))
            row_sizes = np.sqrt(np.square(expected).sum(axis=1) / meaningful.sum(axis=1)) + MIN_TYPICAL_SIZE
            worst_of_rows = np.maximum(worst_of_rows, errors.max(axis=1) / row_sizes)
        rounding = Rounding(len(layers), len(self._quant_scales), self._differences(outputs), self._noise, raw_error)
        # One sample comes from each range of board sizes, so that the masks are checked too.
        by_size = np.array_split(np.argsort(self._meaningful["ownership"].sum(axis=1), kind="stable"), SYMMETRIES)
        least_affected = np.array([rows[worst_of_rows[rows].argmin()] for rows in by_size])
        return Calibration(replace(rounded, rounding=rounding), self._positions.rows(least_affected))

    def _differences(self, other: Outputs) -> Differences:
        both = self._exact, other
        ours, theirs = (_log_softmax(np.where(self._meaningful["policy"], it.policy, -1e9)) for it in both)
        wins = [np.exp(_log_softmax(it.values[:, [WIN, LOSS]]))[:, 0] for it in both]
        return Differences(
            policy=math.sqrt(abs((np.exp(ours) * (ours - theirs)).sum(axis=1).mean())),
            win_rate=rms(wins[0] - wins[1]),
            score=rms((other.values - self._exact.values)[:, SCORE_MEAN]) * self._net.scales.score_mean,
        )


def _log_softmax(logits: Floats) -> NDArray[np.float64]:
    return torch.from_numpy(logits).double().log_softmax(1).numpy()


def _evaluate(
    net: Net,
    positions: Inputs,
    device: torch.device,
    observe: Callable[[Source, torch.Tensor], None] = lambda source, values: None,
) -> Outputs:
    plain = PlainNet(net, math.isqrt(positions.planes.shape[1]), device, observe=observe)
    arrays = positions.symmetry, positions.global_features, positions.planes
    parts = (torch.split(torch.tensor(array, device=device), _ROWS_AT_ONCE) for array in arrays)
    batches = [plain(*batch) for batch in zip(*parts, strict=True)]
    values, ownership, policy = (torch.cat(it).cpu().numpy() for it in zip(*batches, strict=True))
    return Outputs(policy, values, ownership)
