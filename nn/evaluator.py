"""The evaluator, which adds buckets, padding and the self-check on top of any back end."""

import importlib
import itertools
import logging
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from katafleet.common.errors import KatafleetError
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.backend import Backend, BackendSlot, BackendSpec, ProgramCache
from katafleet.nn.batch import SYMMETRIES, Inputs, Outputs
from katafleet.nn.buckets import bucket_ladder, pad
from katafleet.nn.choice import BackendChoice, require_int8
from katafleet.nn.model.description import Net
from katafleet.nn.model.summary import flops_per_eval
from katafleet.nn.native import NativeCall, NativeSlot
from katafleet.nn.precision import Precision, choose_precision
from katafleet.nn.self_check import self_check

log = logging.getLogger(__name__)

_CPU_CHECK_FLOPS = 2e11
_CALIBRATION_BATCH, _CALIBRATION_SLOTS = 16, 4


class NonFiniteError(KatafleetError):
    """The net output NaN or infinity for a real position. `inputs` has the rows for which it did."""

    def __init__(self, message: str, *, net: Net, inputs: Inputs) -> None:
        super().__init__(message)
        self.net, self.inputs = net, inputs


@dataclass(frozen=True)
class Sample:
    """A few real rows and a device's outputs for them, used to check the device during play."""

    net: Net
    precision: Precision
    inputs: Inputs
    outputs: Outputs


class Slot:
    """One batch in flight: fill the first rows of `inputs`, `submit`, `wait`, and read the same rows of `outputs`."""

    def __init__(self, slot: BackendSlot, spec: BackendSpec) -> None:
        self.inputs, self.outputs = slot.inputs, slot.outputs
        self._slot, self._spec = slot, spec
        self._count = 0

    def submit(self, count: int, frame: int | None = None) -> None:
        """Start evaluating the first `count` rows, in the smallest bucket that holds them.

        The rest of the bucket is overwritten with padding. `frame` is one of the evaluator's that holds all the
        rows' boards, by default the largest.
        """
        buckets = self._spec.buckets
        if self._count or not 0 < count <= buckets[-1]:
            raise ValueError(f"cannot submit {count} rows to a slot for {buckets[-1]} with {self._count} in flight")
        bucket = buckets[bisect_left(buckets, count)]
        if count < bucket:
            pad(self.inputs, count, bucket)
        self._slot.launch(bucket, frame or self._spec.frame)
        self._count = count

    def native_calls(self, bucket: int, frame: int | None = None) -> Sequence[NativeCall]:
        """Return C calls that run a batch as `submit` and `wait` do, without the padding and the check of outputs.

        The result is empty if the back end needs Python to run a batch.
        """
        if not isinstance(self._slot, NativeSlot):
            return ()
        return self._slot.native_calls(bucket, frame or self._spec.frame)

    def wait(self) -> None:
        """Block until the outputs are ready, and check that they are finite. Does nothing if no batch is in flight."""
        count, self._count = self._count, 0
        if not count:
            return
        self._slot.wait()
        self.require_finite(count)

    def require_finite(self, count: int) -> None:
        """Raise `NonFiniteError` unless the outputs of the first `count` rows are finite."""
        for name, array in vars(self.outputs).items():
            if not (finite := np.isfinite(array[:count])).all():
                net, rows = self._spec.net, np.flatnonzero(~finite.all(axis=1))
                remedy = (
                    "use another net"
                    if self._spec.precision is Precision.FP32
                    else f"try {self._spec.precision.remedy}"
                )
                raise NonFiniteError(
                    f"the net {net.name} gave non-finite {name} during play: {remedy}",
                    net=net,
                    inputs=self.inputs.rows(rows),
                )


class Evaluator:
    """A net that has passed its self-check on a device, with a `Slot` for each batch in flight."""

    def __init__(self, backend: Backend, spec: BackendSpec, checked_buckets: tuple[int, ...]) -> None:
        self.net, self.buckets, self.frames, self.precision = spec.net, spec.buckets, spec.frames, spec.precision
        self.checked_buckets, self.optimistic = checked_buckets, spec.optimistic
        self._backend: Backend | None = backend
        self.slots = tuple(Slot(slot, spec) for slot in backend.slots)

    def close(self) -> None:
        """Free the device's memory. The slots' arrays must not be used afterwards."""
        backend, self._backend, self.slots = self._backend, None, ()
        if backend is not None:
            backend.close()


def open_evaluator(
    net: Net,
    choice: BackendChoice,
    config: EvaluatorConfig,
    *,
    frame: int,
    full_frame: bool,
    max_batch: int,
    slots: int,
    make_samples: Callable[[], Inputs],
    programs: ProgramCache | None = None,
    optimistic: bool = False,
    play_games: Callable[[Evaluator], Inputs] | None = None,
    smaller_frames: tuple[int, ...] = (),
) -> Evaluator:
    """Compile every bucket in every frame, and self-check the back end on a few real positions.

    `make_samples` returns those. It is called last, since on a first run it waits for the rules to be compiled.

    Another evaluator may be in use meanwhile. With `optimistic`, the slots also output the optimistic policy: see
    `BackendSpec.optimistic`. INT8 needs `play_games` for its calibration: it plays one game on each row of an
    evaluator's slots, and returns their positions game by game.
    """
    config = choice.completed(config)
    buckets = bucket_ladder(max_batch, config.nn_buckets, on_gpu=choice.on_gpu)
    precision = choose_precision(config, on_gpu=choice.on_gpu)
    spec = BackendSpec(net, frame, full_frame, buckets, slots, choice.on_gpu, precision, config, programs, optimistic)
    samples = None
    if precision is Precision.INT8:
        require_int8(choice.name)
        if play_games is None:
            raise ValueError("INT8 needs `play_games`, for positions to calibrate on")
        spec, samples = _calibrated(spec, play_games)
    spec = replace(spec, smaller_frames=smaller_frames)
    checked = buckets if choice.on_gpu else _buckets_to_check_on_cpu(spec)
    backend: Backend = importlib.import_module(f"katafleet.nn.{choice.name}_backend").open_backend(spec)
    try:
        self_check(
            backend.slots if choice.on_gpu else backend.slots[:1],
            spec,
            samples or make_samples(),
            checked,
            label=f"{choice.name} ({choice.device}, {precision})",
            rows=0 if choice.interpreted else SYMMETRIES,
        )
    except BaseException:
        backend.close()
        raise
    return Evaluator(backend, spec, checked)


def _calibrated(spec: BackendSpec, play_games: Callable[[Evaluator], Inputs]) -> tuple[BackendSpec, Inputs]:
    """Return `spec` with its net quantized to INT8, and the samples to self-check that net on."""
    from katafleet.nn.torch_backend import open_backend

    # This evaluator skips the self-check, since it only picks moves. Batches this small need no tuning.
    precision = Precision.FP16 if spec.on_gpu else Precision.FP32
    small = replace(spec, buckets=(_CALIBRATION_BATCH,), slots=_CALIBRATION_SLOTS, precision=precision)
    with closing(Evaluator(open_backend(small), small, ())) as evaluator:
        positions = play_games(evaluator)

    from katafleet.nn.torch_backend.calibration import calibrate

    calibration = calibrate(spec.net, positions, on_gpu=spec.on_gpu)
    rounding = calibration.net.rounding
    caveat = "" if spec.on_gpu else ". A CPU only simulates them, and gains no speed"
    log.log(logging.INFO if rounding and rounding.layers else logging.WARNING, f"{spec.net.name}: {rounding}{caveat}")
    return replace(spec, net=calibration.net), calibration.samples


def _buckets_to_check_on_cpu(spec: BackendSpec) -> tuple[int, ...]:
    """Return the smallest buckets, as many as the self-check's FLOP budget allows.

    A CPU runs the same code at every size, and would spend minutes on a large net's largest buckets.
    """
    rows = max(SYMMETRIES, _CPU_CHECK_FLOPS / flops_per_eval(spec.net, spec.frame))
    return spec.buckets[: max(1, sum(total <= rows for total in itertools.accumulate(spec.buckets)))]
