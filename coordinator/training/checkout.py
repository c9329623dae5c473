"""Checks the user's KataGo checkout, its Python and the trainer's flags, before anything is played."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.paths import user_path
from katafleet.coordinator.training.options import TrainOptions
from katafleet.nn.machine.devices import find_gpus

SHUFFLER, TRAINER, EXPORTER = "shuffle.py", "train.py", "export_model_pytorch.py"
_GLOBAL_TARGETS = 80
"""The width of the rows' `globalTargetsNC`. KataGo's scripts read it from version 1.17 on."""
_PROBE_SECONDS = 600
_BAD_FLAGS_STATUS = 2
_LINES_SHOWN = 4


@dataclass(frozen=True)
class Checkout:
    """KataGo's scripts, with a Python that can run them."""

    folder: Path
    python: str
    has_gpu: bool
    given: dict[str, Any]
    """The values of the user's flags for the trainer, by their full names, as the trainer's own parser read them."""

    def command(self, script: str, *arguments: object) -> list[str]:
        return [self.python, str(self.folder / script), *map(str, arguments)]

    def launcher_command(self, script: str, *arguments: object, warm_up: Sequence[object] = ()) -> list[str]:
        """Return a command that runs the script through `launcher.py`, which explains `warm_up`."""
        options = ["--warm-up", *warm_up] if warm_up else []
        launcher = Path(__file__).with_name("launcher.py")
        return list(map(str, [self.python, launcher, *options, self.folder / script, *arguments]))


def check_checkout(options: TrainOptions) -> Checkout:
    """Import the three scripts in the trainer's Python. Raises `InputError` if they could not train here."""
    folder, python = _scripts_folder(options.katago), _python(options.python)
    kind = options.model_kind or ""
    command = [python, str(Path(__file__).with_name("probe.py")), str(folder), kind, *options.trainer_flags]
    try:
        probe = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, errors="replace", timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{python} has not imported KataGo's scripts in {_PROBE_SECONDS} s: try it by hand") from None
    last_line = probe.stdout.rstrip().rpartition("\n")[2]
    said = "\n".join(probe.stderr.strip().splitlines()[-_LINES_SHOWN:])
    if probe.returncode < 0:
        raise KatafleetError(f"{python} was killed by signal {-probe.returncode} as it imported KataGo's scripts")
    if probe.returncode == _BAD_FLAGS_STATUS and options.trainer_flags:
        raise InputError(f"the flags after -- are for KataGo's trainer, and `{TRAINER} -h` lists them. {said}")
    if probe.returncode or not last_line.startswith("{"):
        raise InputError(
            f"{python} cannot import the scripts in {folder}. They need torch, numpy, psutil and packaging: install "
            f"those, or give another environment's interpreter as --python\n{said}".rstrip()
        )
    found = json.loads(last_line)
    if found["global_targets"] < _GLOBAL_TARGETS:
        raise InputError(f"{folder} is older than KataGo 1.17, and cannot read the rows: check out v1.17.2")
    if not found["has_gpu"] and find_gpus():
        raise InputError(
            f"this machine has a GPU, and the torch of {python} cannot use it. Install a torch for that GPU, or give "
            "another --python. To train on the CPU, set CUDA_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES to -1"
        )
    if (nearest := found["nearest_kind"]) != kind:
        hint = f", such as {nearest}" if nearest else ""
        raise InputError(f"--model-kind {kind} is unknown: give a name from KataGo's modelconfigs.py{hint}")
    return Checkout(folder, python, found["has_gpu"], found["given"])


def _scripts_folder(katago: str) -> Path:
    root = user_path(katago).absolute()
    folder = root / "python" if (root / "python").is_dir() else root
    if missing := [name for name in (SHUFFLER, TRAINER, EXPORTER) if not (folder / name).is_file()]:
        raise InputError(f"--katago: there is no {missing[0]} in {folder}: give a checkout of KataGo 1.17 or later")
    return folder


def _python(given: str | None) -> str:
    if given is None:
        return sys.executable
    if (found := shutil.which(user_path(given))) is None:
        raise InputError(f"--python: {given} is not a program: give an interpreter, such as venv/bin/python")
    return str(Path(found).absolute())
