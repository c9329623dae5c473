"""Compiles, checks and times a net on one back end, in a child process.

A separate process is needed because PyTorch's ROCm build brings its own HIP runtime, which finds no GPU in a process
where MIGraphX's has started.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import numpy as np

from katafleet.common.children import exit_with_parent, python_command
from katafleet.common.errors import KatafleetError
from katafleet.nn.backend import ProgramCache
from katafleet.nn.batch import Inputs
from katafleet.nn.choice import BackendChoice
from katafleet.nn.evaluator import Evaluator, open_evaluator
from katafleet.nn.model.description import Net

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class SpeedTrial:
    """A timing of one back end in a child process, with the same arguments as play, which reuses what it compiles."""

    net: Net
    choice: BackendChoice
    frame: int
    full_frame: bool
    max_batch: int
    slots: int
    samples: Inputs
    open_programs: Callable[[], ProgramCache]
    """Opens the shared program cache. It is called in the child."""
    seconds: float
    optimistic: bool = False

    def run(self, while_waiting: Callable[[], None]) -> float:
        """Return the evaluations a second, or raise `KatafleetError` if the child fails.

        `while_waiting` is called periodically. If it raises, the child is killed.
        """
        with tempfile.TemporaryDirectory(prefix="katafleet-trial-") as name, Path(name, "log").open("wb") as output:
            Path(name, "trial").write_bytes(pickle.dumps(self))
            command = python_command(__name__, "child_main", name)
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as child:
                try:
                    while child.poll() is None:
                        while_waiting()
                        time.sleep(_POLL_SECONDS)
                finally:
                    child.kill()
            if not child.returncode:
                return float(Path(name, "speed").read_text())
            message = Path(name, "log").read_text(errors="replace").strip().rpartition("\n")[2][-800:]
        raise KatafleetError(
            message if child.returncode > 0 else f"it died of signal {-child.returncode}. {message}".strip()
        )


def shape_of(part: object) -> object:
    """Return the structure of a net or a part of one. It is equal for nets that differ only in names and weights.

    Such nets run at the same speed.
    """
    if isinstance(part, np.ndarray):
        return part.shape
    if isinstance(part, tuple):
        return [shape_of(item) for item in part]
    if is_dataclass(part):
        return [shape_of(getattr(part, field.name)) for field in fields(part) if field.name not in ("name", "sha256")]
    return None if isinstance(part, float) else part


def evals_per_second(evaluator: Evaluator, samples: Inputs, seconds: float) -> float:
    """Measure the evaluator's throughput for about `seconds`, with a full batch in flight on every slot."""
    rows = evaluator.buckets[-1]
    for slot in evaluator.slots:
        for name, array in vars(slot.inputs).items():
            array[:] = np.resize(getattr(samples, name), array.shape)
    started, batches = time.perf_counter(), 0
    while not batches or time.perf_counter() - started < seconds:
        for slot in evaluator.slots:
            slot.wait()
            slot.submit(rows)
            batches += 1
    for slot in evaluator.slots:
        slot.wait()
    return batches * rows / (time.perf_counter() - started)


def child_main(folder: str) -> None:
    """Run the trial that is pickled in `folder`, and write its speed there. This is the child's entry point."""
    exit_with_parent()
    trial: SpeedTrial = pickle.loads(Path(folder, "trial").read_bytes())
    try:
        evaluator = open_evaluator(
            trial.net,
            trial.choice,
            trial.choice.config,
            frame=trial.frame,
            full_frame=trial.full_frame,
            max_batch=trial.max_batch,
            slots=trial.slots,
            make_samples=lambda: trial.samples,
            programs=trial.open_programs(),
            optimistic=trial.optimistic,
        )
        evals_per_second(evaluator, trial.samples, trial.seconds / 2)  # warm up until the clocks settle
        speed = evals_per_second(evaluator, trial.samples, trial.seconds)
    except KatafleetError as error:
        sys.exit(" ".join(str(error).split()))
    evaluator.close()
    Path(folder, "speed").write_text(repr(speed))
