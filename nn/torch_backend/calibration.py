"""Gives a net eight bits in as many layers as it can bear, by trying them in plain torch."""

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
from katafleet.nn.model.int8 import Source, choose_steps, weights_after, with_int8
from katafleet.nn.self_check import SMALLEST_TYPICAL_SIZE, meaningful_outputs, rms
from katafleet.nn.torch_backend.fusion import layers_for_int8
from katafleet.nn.torch_backend.gpu import beside_play
from katafleet.nn.torch_backend.plain import PlainNet

MAX_SHARE_OF_NOISE = 0.5
_GROUPS = 12
"""If not all layers can have eight bits, they are tried in about this many runs of neighbours."""
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Calibration:
    """A net with eight bits in some layers, and positions for its self-check."""

    net: Net
    samples: Inputs
    """Where rounding mattered least. On a sharp position, two sound back ends can be far apart."""

    @property
    def share_of_noise(self) -> float:
        """The worst of the policy's, the win rate's and the score's. NaN if any is."""
        assert self.net.rounding
        return float(np.max(astuple(self.net.rounding.shares_of_noise)))


def calibrate(net: Net, positions: Inputs, *, on_gpu: bool) -> Calibration:
    """The first half of the positions sets the steps, and the second judges them. No game may be in both."""
    with beside_play() if on_gpu else nullcontext(torch.device("cpu")) as device:
        return _calibrate(net, positions, device)


def _calibrate(net: Net, positions: Inputs, device: torch.device) -> Calibration:
    first, second = map(positions.rows, np.array_split(np.arange(len(positions.planes)), 2))
    blocks, ranges = layers_for_int8(net), dict[Source, torch.Tensor]()

    def observe(source: Source, values: torch.Tensor) -> None:
        if source in blocks:
            largest = values.abs().flatten(0, -2).amax(0)
            ranges[source] = torch.maximum(ranges.get(source, largest), largest)

    _answers(net, first, device, observe)
    steps, sizes = dict[Source, Floats](), dict[Source, int]()
    for source, block in blocks.items():
        weights = weights_after(source, block)
        steps[source], sizes[source] = choose_steps(source, ranges[source].cpu().numpy(), weights), weights.size

    judge = _Judge(net, steps, second, device)
    if (everywhere := judge.measure(list(blocks))).share_of_noise < MAX_SHARE_OF_NOISE:
        return everywhere
    scout = _Judge(net, steps, first, device)

    def error_for_gain(group: Sequence[Source]) -> float:
        """Squared errors about add up, and so does the arithmetic."""
        return scout.measure(group).share_of_noise ** 2 / sum(sizes[source] for source in group)

    groups = sorted(_groups(list(blocks)), key=error_for_gain)

    def with_best(count: int) -> Calibration:
        return judge.measure([source for group in groups[:count] for source in group])

    def is_too_many(count: int) -> bool:
        return not with_best(count).share_of_noise < MAX_SHARE_OF_NOISE

    return with_best(bisect_left(range(1, len(groups)), True, key=is_too_many))


def _groups(layers: Sequence[Source]) -> list[list[Source]]:
    """Each has layers of one kind."""
    size = max(1, math.ceil(len(layers) / _GROUPS))
    kinds = [[layer for layer in layers if type(layer) is kind] for kind in dict.fromkeys(map(type, layers))]
    return [kind[start : start + size] for kind in kinds for start in range(0, len(kind), size)]


class _Judge:
    """Measures what eight bits in some layers do to a net's answers on one set of positions."""

    def __init__(self, net: Net, steps: dict[Source, Floats], positions: Inputs, device: torch.device) -> None:
        self._net, self._steps, self._positions, self._device = net, steps, positions, device
        self._answers = _answers(net, positions, device)
        self._meaningful = meaningful_outputs(positions, optimistic=False)
        turns = 1 + np.arange(len(positions.symmetry), dtype=np.int32) % (SYMMETRIES - 1)
        turned = replace(positions, symmetry=(positions.symmetry + turns) % SYMMETRIES)
        self._noise = self._differences(_answers(net, turned, device))

    def measure(self, layers: Sequence[Source]) -> Calibration:
        rounded = with_int8(self._net, {source: self._steps[source] for source in layers})
        answers = _answers(rounded, self._positions, self._device)
        raw_error, worst_of_rows = 0.0, np.zeros(len(answers.values))
        for name, meaningful in self._meaningful.items():
            expected, found = (getattr(it, name) * meaningful for it in (self._answers, answers))
            errors = np.abs(found - expected)
            raw_error = max(raw_error, rms(errors[meaningful]) / max(rms(expected[meaningful]), SMALLEST_TYPICAL_SIZE))
            row_sizes = np.sqrt(np.square(expected).sum(axis=1) / meaningful.sum(axis=1)) + SMALLEST_TYPICAL_SIZE
            worst_of_rows = np.maximum(worst_of_rows, errors.max(axis=1) / row_sizes)
        rounding = Rounding(len(layers), len(self._steps), self._differences(answers), self._noise, raw_error)
        # From each range of board sizes, so that the masks are checked too.
        by_size = np.array_split(np.argsort(self._meaningful["ownership"].sum(axis=1), kind="stable"), SYMMETRIES)
        calmest = np.array([rows[worst_of_rows[rows].argmin()] for rows in by_size])
        return Calibration(replace(rounded, rounding=rounding), self._positions.rows(calmest))

    def _differences(self, other: Outputs) -> Differences:
        both = self._answers, other
        ours, theirs = (_log_softmax(np.where(self._meaningful["policy"], it.policy, -1e9)) for it in both)
        wins = [np.exp(_log_softmax(it.values[:, [WIN, LOSS]]))[:, 0] for it in both]
        return Differences(
            policy=math.sqrt(abs((np.exp(ours) * (ours - theirs)).sum(axis=1).mean())),
            win_rate=rms(wins[0] - wins[1]),
            score=rms((other.values - self._answers.values)[:, SCORE_MEAN]) * self._net.scales.score_mean,
        )


def _log_softmax(logits: Floats) -> NDArray[np.float64]:
    return torch.from_numpy(logits).double().log_softmax(1).numpy()


def _answers(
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
