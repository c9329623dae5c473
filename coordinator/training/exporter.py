"""Runs KataGo's exporter on an epoch's weights, and checks the net before any game is played with it."""

import gzip
import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from katafleet import nn
from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.training.checkout import EXPORTER, Checkout
from katafleet.coordinator.training.folder import TrainingFolder
from katafleet.coordinator.training.scripts import Script

_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1", "OMP_NUM_THREADS": "1"}


class BadEpoch(KatafleetError):
    """An epoch has left a loss that is not finite, or a net that cannot be played."""


@dataclass(frozen=True)
class Export:
    """A checked net, with what the trainer recorded about it."""

    name: str
    data: bytes
    samples: int
    policy_loss: float
    value_loss: float


class Exporter:
    """Exports one epoch's weights at a time."""

    def __init__(self, checkout: Checkout, folder: TrainingFolder) -> None:
        self._checkout, self._out = checkout, folder.scratch / "export"
        self.script = Script("the exporter", folder.logs / "export.log", folder.lock)
        self._is_exporting = False
        """True if the latest run has been given its weights."""

    def prepare(self) -> None:
        """Have a run ready for the next export, so that its imports are done while the epoch is trained."""
        if self.script.may_start:
            self.script.start(self._checkout.launcher_command(EXPORTER), _ON_THE_CPU)
            self._is_exporting = False

    def poll(self, weights: Path) -> Export | None:
        """Export the weights, and return the net once that is done.

        Raises `BadEpoch`, or `ScriptFailed` if the exporter keeps failing.
        """
        self.prepare()
        if self.script.is_running and not self._is_exporting:
            shutil.rmtree(self._out, ignore_errors=True)
            source = ["-checkpoint", str(weights / "model.ckpt"), "-use-swa", "-model-name", weights.name]
            self.script.tell(json.dumps([*source, "-export-dir", str(self._out), "-filename-prefix", "model"]))
            self._is_exporting = True
        if not self.script.poll():
            return None
        self.script.note_success()
        metadata = json.loads((self._out / "metadata.json").read_bytes())
        sums, counts = metadata["extra_stats"]["sums"], metadata["extra_stats"]["weights"]
        total, policy, value = (sums[it] / (counts[it] or math.nan) for it in ("loss_sum", "p0loss_sum", "vloss_sum"))
        if not math.isfinite(total + policy + value):
            raise BadEpoch(f"the trainer's loss is {total + policy + value} after {weights.name}")
        data = gzip.compress((self._out / "model.bin").read_bytes(), compresslevel=1, mtime=0)
        try:
            nn.parse_net(data, weights.name)
        except InputError as error:
            raise BadEpoch(f"the trainer's net cannot be played: {error}") from None
        return Export(weights.name, data, metadata["global_step_samples"], policy, value)
