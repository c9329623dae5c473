"""The protocol that every back end follows: it runs a batch of a fixed shape on a slot's buffers.

Bucket choice, padding and the self-check are in `nn.evaluator`, above every back end. A back end's package exports
`open_backend(spec: BackendSpec) -> Backend`, which compiles every bucket in every frame before it returns.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.batch import GLOBALS, VALUES, Inputs, Outputs
from katafleet.nn.model.description import Net
from katafleet.nn.precision import Precision


class ProgramCache(Protocol):
    """A cache of compiled programs that a fleet shares.

    Keys are 64 hex digits. Its methods must not raise if the cache is unreachable.
    """

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...


@dataclass(frozen=True)
class BackendSpec:
    """What a back end is asked to compile: a net, its shapes and its precision."""

    net: Net
    frame: int
    full_frame: bool
    """True if every board fills the frame, so the mask is all ones and may be left out."""
    buckets: tuple[int, ...]
    """The batch sizes to compile, in ascending order. The last is the number of rows in each slot."""
    slots: int
    on_gpu: bool
    """Use the first visible GPU. If it cannot be used, raise `KatafleetError`: never fall back to the CPU."""
    precision: Precision
    config: EvaluatorConfig
    programs: ProgramCache | None = None
    optimistic: bool = False
    """Also output the optimistic policy. `Outputs.policy` is then [B, 2 (A + 1)], with the main logits first."""
    smaller_frames: tuple[int, ...] = ()
    """More frames to compile, in ascending order, for batches of small boards: see `nn.frames`."""

    @property
    def frames(self) -> tuple[int, ...]:
        return *self.smaller_frames, self.frame


class BackendSlot(Protocol):
    """Host buffers for one batch in flight. One thread uses a slot at a time; several slots may run at once."""

    @property
    def inputs(self) -> Inputs: ...

    @property
    def outputs(self) -> Outputs: ...

    def launch(self, bucket: int, frame: int) -> None:
        """Start evaluating the first `bucket` rows of `inputs`, which are all valid and must not be changed.

        The back end unpacks the planes, crops them to `frame` and applies each row's symmetry (see `nn.symmetry`). A
        GPU back end returns at once. Nothing compiles here.
        """

    def wait(self) -> float:
        """Block, without the GIL, until the first `bucket` rows of `outputs` are filled.

        Returns the seconds for which the device was busy. On a GPU, time in which batches overlap counts once.
        """


class CpuSlot:
    """A slot that evaluates its batch synchronously in `launch`, by calling `runs[frame](inputs, outputs, rows)`."""

    def __init__(self, runs: Mapping[int, Callable[[Inputs, Outputs, int], None]], spec: BackendSpec) -> None:
        self.inputs, self.outputs = host_buffers(spec.buckets[-1], spec.frame, optimistic=spec.optimistic)
        self._runs, self._seconds = runs, 0.0

    def launch(self, bucket: int, frame: int) -> None:
        started = time.perf_counter()
        self._runs[frame](self.inputs, self.outputs, bucket)
        self._seconds = time.perf_counter() - started

    def wait(self) -> float:
        return self._seconds


class Backend(Protocol):
    """One net, compiled for one device."""

    @property
    def slots(self) -> Sequence[BackendSlot]: ...

    def close(self) -> None:
        """Wait for running batches and free the device's memory. The slots' arrays must not be used afterwards."""


@dataclass
class CpuBackend:
    """A back end of `CpuSlot`s, which holds nothing that must be freed."""

    slots: list[CpuSlot]

    def close(self) -> None:
        self.slots.clear()


def policy_count(optimistic: bool) -> int:
    """Return the number of policies that are concatenated in `Outputs.policy`."""
    return 2 if optimistic else 1


def host_buffers(
    rows: int, frame: int, zeros: Callable[[tuple[int, ...], Any], NDArray[Any]] = np.zeros, *, optimistic: bool = False
) -> tuple[Inputs, Outputs]:
    """Allocate one slot's arrays. A GPU back end passes a `zeros(shape, dtype)` that returns pinned memory."""
    area = frame * frame
    return (
        Inputs(zeros((rows, area), np.int32), zeros((rows, GLOBALS), np.float32), zeros((rows,), np.int32)),
        Outputs(*(zeros((rows, width), np.float32) for width in (policy_count(optimistic) * (area + 1), VALUES, area))),
    )
