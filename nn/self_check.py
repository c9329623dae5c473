"""Compares a back end with FP32 on the CPU before a net may play, since a back end can be silently wrong."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from katafleet.common.errors import KatafleetError
from katafleet.nn.backend import BackendSlot, BackendSpec, host_buffers, policy_count
from katafleet.nn.batch import SYMMETRIES, VALUES, Inputs, Outputs
from katafleet.nn.buckets import pad
from katafleet.nn.model.description import Net
from katafleet.nn.precision import Precision
from katafleet.nn.symmetry import symmetry_tables

_PADDING = SYMMETRIES
"""The index of the reference's padding row. Each row before it is a sample under the symmetry of that number."""


class SelfCheckError(KatafleetError):
    """A back end's outputs differ from the reference, or the net's are not finite. `inputs` has the rows checked."""

    def __init__(self, message: str, inputs: Inputs | None = None) -> None:
        super().__init__(message)
        self.inputs = inputs


@dataclass(frozen=True)
class Tolerance:
    """The largest errors that pass, relative to an output's typical size so as to suit flat and sharp nets alike."""

    worst: float
    """The limit on any one number's error, divided by the sum of its own magnitude and the typical size."""
    average: float
    """The limit on the RMS error over a batch, divided by the typical size."""


FP32_TOLERANCE = Tolerance(worst=1e-3, average=3e-4)
FP16_TOLERANCE = Tolerance(worst=0.08, average=0.025)
MIN_TYPICAL_SIZE = 0.01
_ROUNDING_MARGIN = 3


def tolerance_for(net: Net, precision: Precision) -> Tolerance:
    """Return the tolerance for a net in this precision.

    An INT8 net's reference has the same weights, quantization scales and clipping, and still cannot match bit for bit:
    the smallest difference flips a few roundings, and those flip more in the next layer. So INT8 gets FP16's tolerance,
    widened if that is too close to the quantization error that was measured for this net.
    """
    if precision is Precision.FP32:
        return FP32_TOLERANCE
    factor = max(1.0, _ROUNDING_MARGIN * net.rounding.raw_error / FP16_TOLERANCE.average) if net.rounding else 1.0
    return Tolerance(factor * FP16_TOLERANCE.worst, factor * FP16_TOLERANCE.average)


class Reference:
    """A net in FP32 on the CPU, with its outputs for a few distinct rows computed once.

    Every batch of the self-check is made of those rows, so even a large net is checked in seconds.
    """

    def __init__(self, spec: BackendSpec, samples: Inputs) -> None:
        from katafleet.nn.graph.onnx_layers import GraphStyle
        from katafleet.nn.onnxruntime_backend import Session

        # As little as possible is shared with the back end: no rewrites, masks always, and symmetries applied here.
        self._session = Session(spec.net, GraphStyle(spec.frame, optimistic=spec.optimistic), optimise=False)
        self._frame, self.optimistic = spec.frame, spec.optimistic
        inputs, _ = host_buffers(_PADDING + 1, spec.frame)
        chosen = np.arange(SYMMETRIES) * len(samples.planes) // SYMMETRIES
        inputs.planes[:_PADDING] = samples.planes[chosen]
        inputs.global_features[:_PADDING] = samples.global_features[chosen]
        inputs.symmetry[:_PADDING] = np.arange(SYMMETRIES)
        pad(inputs, _PADDING, _PADDING + 1)
        self._adopt(inputs)

    def within(self, frame: int) -> "Reference":
        """Return the reference for the same rows, cropped to fit a frame. It still evaluates them in the largest."""
        if frame == self._frame:
            return self
        inputs = self.inputs.rows(np.arange(_PADDING + 1))
        for row, planes in enumerate(inputs.planes.reshape(-1, self._frame, self._frame)):
            height, width = (max(2, frame - row % period) for period in (3, 2))  # most leave some of it to be masked
            planes[height:] = planes[:, width:] = 0
        cropped = copy.copy(self)
        cropped._adopt(inputs)
        return cropped

    def _adopt(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.outputs = self.evaluate(self.inputs)
        self.meaningful = meaningful_outputs(self.inputs, self.optimistic)
        self.typical = {
            name: max(rms(getattr(self.outputs, name)[meaningful]), MIN_TYPICAL_SIZE)
            for name, meaningful in self.meaningful.items()
        }
        """The typical size of each output: its RMS over those rows."""

    def evaluate(self, inputs: Inputs) -> Outputs:
        """Return the FP32 outputs for any rows. Other threads can run meanwhile."""
        _, outputs = host_buffers(len(inputs.planes), self._frame, optimistic=self.optimistic)
        turn, turn_back = (table[inputs.symmetry] for table in symmetry_tables(self._frame))
        planes = np.take_along_axis(inputs.planes, turn, axis=1)
        self._session.run(Inputs(planes, inputs.global_features, np.zeros_like(inputs.symmetry)), outputs, len(planes))
        policies = np.split(outputs.policy, policy_count(self.optimistic), axis=1)
        for points in (*(policy[:, :-1] for policy in policies), outputs.ownership):
            points[:] = np.take_along_axis(points, turn_back, axis=1)
        return outputs

    def differences(self, actual: Outputs, rows: NDArray[np.int64], tolerance: Tolerance) -> Iterator[str]:
        """Yield a message for each output that is out of tolerance. Row i should equal the reference's `rows[i]`."""
        for name, meaningful in self.meaningful.items():
            everything, found = getattr(self.outputs, name), getattr(actual, name)[: len(rows)]
            if not np.isfinite(found).all():
                yield f"{name} is not finite in {_row_name(int(np.argwhere(~np.isfinite(found))[0, 0]), rows)}"
                continue
            typical = self.typical[name]
            expected = everything[rows].astype(np.float64)
            errors = np.abs(found - expected) * meaningful[rows]
            relative = errors / (np.abs(expected) + typical)
            row, column = np.unravel_index(relative.argmax(), relative.shape)
            if relative[row, column] > tolerance.worst:
                yield (
                    f"{name}[{column}] in {_row_name(int(row), rows)} is {found[row, column]:.4g}, "
                    f"but should be {expected[row, column]:.4g}"
                )
            elif (average := rms(errors[meaningful[rows]]) / typical) > tolerance.average:
                yield f"{name} is off by {average:.2%} on average, where {tolerance.average:.2%} is allowed"


REFERENCES: WeakKeyDictionary[Net, Reference] = WeakKeyDictionary()
"""The reference of each net's latest self-check. The checks in play reuse it, since building one stalls all threads."""


def meaningful_outputs(inputs: Inputs, optimistic: bool) -> dict[str, NDArray[np.bool_]]:
    """Return a mask for each array of `Outputs`, which is False for points off the board."""
    on_board = (inputs.planes & 1).astype(bool)
    return {
        "policy": np.tile(np.pad(on_board, ((0, 0), (0, 1)), constant_values=True), policy_count(optimistic)),
        "values": np.ones((len(on_board), VALUES), bool),
        "ownership": on_board,
    }


def self_check(
    slots: Sequence[BackendSlot], spec: BackendSpec, samples: Inputs, buckets: Sequence[int], *, label: str, rows: int
) -> None:
    """Raise `SelfCheckError` unless the slots' outputs match the FP32 reference.

    In each frame, each bucket runs on all the slots at once, and the last repeats until at least `rows` real rows have
    been checked.
    """
    reference = REFERENCES[spec.net] = Reference(spec, samples)
    for frame in reversed(spec.frames):
        where = label if frame == spec.frame else f"{label} in a frame of {frame}"
        _check_frame(slots, spec, reference.within(frame), frame, buckets, where, rows)


def _check_frame(
    slots: Sequence[BackendSlot],
    spec: BackendSpec,
    reference: Reference,
    frame: int,
    buckets: Sequence[int],
    label: str,
    rows: int,
) -> None:
    if not all(np.isfinite(array).all() for array in vars(reference.outputs).values()):
        raise SelfCheckError(
            f"the net {spec.net.name} gives non-finite outputs even in FP32: use another net", inputs=reference.inputs
        )
    order, tolerance = _shuffled_rows(), tolerance_for(spec.net, spec.precision)
    pending = list(buckets)
    while pending or rows > 0:
        bucket = pending.pop(0) if pending else buckets[-1]
        count = bucket - min(bucket - 1, 1 + bucket // 8)
        batches = [np.array([next(order) for _ in range(count)] + [_PADDING] * (bucket - count)) for _ in slots]
        rows -= count * len(slots)
        for slot, batch in zip(slots, batches, strict=True):
            for name, array in vars(slot.inputs).items():
                array[:bucket] = getattr(reference.inputs, name)[batch]
            for array in vars(slot.outputs).values():
                array[:bucket] = np.nan  # so that an output left from an earlier batch cannot pass
            slot.launch(bucket, frame)
        for slot in slots:
            slot.wait()
        for slot, batch in zip(slots, batches, strict=True):
            if problems := list(reference.differences(slot.outputs, batch, tolerance)):
                remedy = "" if spec.precision is Precision.FP32 else f"{spec.precision.remedy} or "
                raise SelfCheckError(
                    f"the net {spec.net.name} failed its self-check on {label} with a batch of {bucket}: "
                    f"{'; '.join(problems)}. Try {remedy}another --backend",
                    inputs=reference.inputs,
                )


def _shuffled_rows() -> Iterator[int]:
    """Yield the samples' indices forever, reshuffled on each pass, so that no period can hide a misplaced row."""
    random = np.random.default_rng(0)
    while True:
        yield from random.permutation(SYMMETRIES).tolist()


def _row_name(row: int, rows: NDArray[np.int64]) -> str:
    return f"row {row} ({'padding' if rows[row] == _PADDING else f'symmetry {rows[row]}'})"


def rms(values: NDArray[np.floating]) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
