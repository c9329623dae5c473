"""Gives a net eight bits in as many layers as it can bear, by trying them in plain torch."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace

import numpy as np
import torch
from numpy.typing import NDArray

from nn.batch import LOSS, SCORE_MEAN, SYMMETRIES, WIN, Inputs, Outputs
from nn.model.description import Differences, Floats, Net, Rounding
from nn.model.eight_bits import Source, choose_steps, weights_after, with_eight_bits
from nn.self_check import SMALLEST_TYPICAL_SIZE, meaningful_outputs, rms
from nn.torch_backend.fusion import layers_for_eight_bits
from nn.torch_backend.plain import PlainNet

MOST_SHARE_OF_NOISE = 0.5
_GROUPS = 12
"""If not all layers can have eight bits, they are tried in about this many runs of neighbours."""
_ROWS_AT_ONCE = 32


def calibrate(net: Net, positions: Inputs, device: torch.device) -> Net:
    """The first half of the positions sets the steps, and the second judges them. No game may be in both."""
    first, second = (
        Inputs(*it) for it in zip(*(np.array_split(it, 2) for it in vars(positions).values()), strict=True)
    )
    blocks, ranges = layers_for_eight_bits(net), dict[Source, torch.Tensor]()

    def observe(source: Source, values: torch.Tensor) -> None:
        if source in blocks:
            largest = values.abs().flatten(0, -2).amax(0)
            ranges[source] = torch.maximum(ranges.get(source, largest), largest)

    first_answers = _answers(net, first, device, observe)
    steps, sizes = dict[Source, Floats](), dict[Source, int]()
    for source, block in blocks.items():
        weights = weights_after(source, block)
        steps[source], sizes[source] = choose_steps(source, ranges[source].cpu().numpy(), weights), weights.size

    judge = _Judge(net, steps, second, _answers(net, second, device), device)
    if _share_of_noise(rounding := judge.measure(list(blocks))) < MOST_SHARE_OF_NOISE:
        return replace(with_eight_bits(net, steps), rounding=rounding)

    # Squared errors about add up, so the best groups are those with the least of it for the arithmetic that they have.
    scout = _Judge(net, steps, first, first_answers, device)
    groups = sorted(
        _groups(list(blocks)), key=lambda it: _share_of_noise(scout.measure(it)) ** 2 / sum(map(sizes.__getitem__, it))
    )
    tried = {0: Rounding(0, len(blocks), Differences(0, 0, 0), rounding.symmetry_noise, 0)}

    def layers_of(count: int) -> list[Source]:
        return [source for group in groups[:count] for source in group]

    def is_too_many(count: int) -> bool:
        tried[count] = judge.measure(layers_of(count))
        return not _share_of_noise(tried[count]) < MOST_SHARE_OF_NOISE

    count = bisect_left(range(1, len(groups)), True, key=is_too_many)
    return replace(with_eight_bits(net, {source: steps[source] for source in layers_of(count)}), rounding=tried[count])


def _groups(layers: Sequence[Source]) -> list[list[Source]]:
    """Each has layers of one kind."""
    size = max(1, math.ceil(len(layers) / _GROUPS))
    kinds = [[layer for layer in layers if type(layer) is kind] for kind in dict.fromkeys(map(type, layers))]
    return [kind[start : start + size] for kind in kinds for start in range(0, len(kind), size)]


def _share_of_noise(rounding: Rounding) -> float:
    """Of the worst of the three. NaN if any is."""
    return float(np.max(astuple(rounding.shares_of_noise)))


class _Judge:
    """Measures what eight bits in some layers do to a net's answers on one set of positions."""

    def __init__(
        self, net: Net, steps: dict[Source, Floats], positions: Inputs, answers: Outputs, device: torch.device
    ) -> None:
        self._net, self._steps, self._positions, self._answers, self._device = net, steps, positions, answers, device
        self._meaningful = meaningful_outputs(positions, optimistic=False)
        others = (
            positions.symmetry + 1 + np.arange(len(positions.symmetry), dtype=np.int32) % (SYMMETRIES - 1)
        ) % SYMMETRIES
        self._noise = self._differences(_answers(net, replace(positions, symmetry=others), device))

    def measure(self, layers: Sequence[Source]) -> Rounding:
        rounded = with_eight_bits(self._net, {source: self._steps[source] for source in layers})
        answers, raw_errors = _answers(rounded, self._positions, self._device), []
        for name, meaningful in self._meaningful.items():
            expected, found = getattr(self._answers, name)[meaningful], getattr(answers, name)[meaningful]
            raw_errors.append(rms(found - expected) / max(rms(expected), SMALLEST_TYPICAL_SIZE))
        return Rounding(len(layers), len(self._steps), self._differences(answers), self._noise, max(raw_errors))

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
    arrays = [
        torch.tensor(it, device=device) for it in (positions.symmetry, positions.global_features, positions.planes)
    ]
    batches = [plain(*batch) for batch in zip(*(torch.split(it, _ROWS_AT_ONCE) for it in arrays), strict=True)]
    values, ownership, policy = (torch.cat(it).cpu().numpy() for it in zip(*batches, strict=True))
    return Outputs(policy, values, ownership)
