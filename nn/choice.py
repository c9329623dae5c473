"""Chooses the back end and device for this machine."""

import hashlib
import importlib.util
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.installation import install_advice
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.machine.devices import Gpu, find_gpus
from katafleet.nn.machine.host import cpu_name
from katafleet.nn.machine.tuned import TUNED_FIELDS, load_tuned

BACKENDS = ("auto", "migraphx", "torch", "onnxruntime")
ACCESS_REMEDY = "add this user to the groups that own /dev/kfd and /dev/dri/renderD* (render and video)"
TORCH_REMEDY = f"to install it, {install_advice('torch')}"
ROCM_TORCH_REMEDY = (
    f"install its ROCm build with `{shlex.quote(sys.executable)} -m pip install --force-reinstall torch "
    "--index-url https://download.pytorch.org/whl/rocm7.2`"
)


@dataclass(frozen=True)
class BackendChoice:
    """The back end and device to use, and why."""

    name: str
    reason: str
    device: str
    on_gpu: bool
    config: EvaluatorConfig = field(default_factory=EvaluatorConfig)
    """The evaluator's settings, with the results of `katafleet tune` filled in for those left at auto."""
    other: "BackendChoice | None" = None
    """A second back end that `auto` could use on this device. Only a timing can show which is faster."""
    build: str = ""
    """Identifies the version of the back end's code and libraries. It is set only if `auto` considered two."""

    @property
    def interpreted(self) -> bool:
        """True for MIGraphX's `ref` target, which takes seconds for one row of even a tiny net."""
        return self.name == "migraphx" and not self.on_gpu

    def completed(self, config: EvaluatorConfig) -> EvaluatorConfig:
        """Return `config` with each tunable setting that is left at auto taken from this choice."""
        return _fill_in(config, self.config)


def check_backend_name(name: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"there is no back end '{name}': choose from {', '.join(BACKENDS)}")


def choose_backend(name: str, config: EvaluatorConfig, gpus: Sequence[Gpu] | None = None) -> BackendChoice:
    """Choose a back end for the first of `gpus`, which defaults to the visible GPUs.

    A GPU that cannot be used raises an error: there is no silent fallback to the CPU.
    """
    check_backend_name(name)
    choice = _choose(name, config, gpus)
    if config.nn_precision == "8bit":
        require_int8(choice.name)
    return choice


def require_int8(name: str) -> None:
    """Raise `InputError` unless the named back end supports INT8."""
    if name != "torch":
        raise InputError(
            f"the {name} back end has no nnPrecision = 8bit: remove that key, or use --backend torch, which on a CPU "
            "only simulates it"
        )


def _choose(name: str, config: EvaluatorConfig, gpus: Sequence[Gpu] | None) -> BackendChoice:
    if config.migraphx_target == "ref":
        return _choose_ref(name, config)
    gpu = next(iter(find_gpus() if gpus is None else gpus), None)
    if name != "auto":
        return _checked(name, "it was asked for", gpu, config)
    name = "onnxruntime" if gpu is None else {"amd": "migraphx", "nvidia": "torch"}[gpu.vendor]
    reason = f"an {gpu.vendor.upper()} GPU was found" if gpu else "no GPU was found"
    if tuned := load_tuned(gpu.name if gpu else cpu_name()):
        name, reason = tuned.backend, f"`katafleet tune` found it fastest here, with {tuned.net}"
        config = _fill_in(config, tuned.settings)
    if gpu and config.nn_precision == "8bit":
        return _checked("torch", "only it supports INT8", gpu, config)
    if gpu and gpu.vendor == "amd" and name != "onnxruntime" and (torch_build := rocm_torch_build()):
        return _with_other(name, reason, gpu, config, torch_build)
    return _checked(name, reason, gpu, config)


def rocm_torch_build() -> str | None:
    """Return a hash of the installed PyTorch's version file if it is a ROCm build, else None.

    The file is read directly, because importing torch takes seconds.
    """
    if (spec := importlib.util.find_spec("torch")) and spec.origin:
        with suppress(OSError):
            versions = Path(spec.origin).with_name("version.py").read_bytes()
            if re.search(rb"(?m)^hip\b.*= *['\"]", versions):
                return hashlib.sha256(versions).hexdigest()
    return None


def _with_other(name: str, reason: str, gpu: Gpu, config: EvaluatorConfig, torch_build: str) -> BackendChoice:
    """Choose `name` on an AMD GPU, with the other of torch and MIGraphX as `other` if MIGraphX is usable."""
    from katafleet.nn.migraphx_backend.library import load_migraphx

    torch = replace(_checked("torch", reason, gpu, config), build=torch_build + _source_hash("torch"))
    try:
        migraphx = _checked("migraphx", reason, gpu, config)
    except KatafleetError:
        return replace(torch, reason="MIGraphX cannot be used here, and `katafleet doctor` says why")
    migraphx = replace(migraphx, build=load_migraphx().build + _source_hash("migraphx"))
    return replace(torch, other=migraphx) if name == "torch" else replace(migraphx, other=torch)


def _source_hash(name: str) -> str:
    files = sorted(Path(__file__).with_name(f"{name}_backend").rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _fill_in(config: EvaluatorConfig, found: EvaluatorConfig) -> EvaluatorConfig:
    return config.model_copy(update={key: getattr(found, key) for key in TUNED_FIELDS if getattr(config, key) is None})


def _choose_ref(name: str, config: EvaluatorConfig) -> BackendChoice:
    from katafleet.nn.migraphx_backend.library import load_migraphx

    if name not in ("auto", "migraphx"):
        raise InputError(f"migraphxTarget=ref does not apply to the back end {name}: drop one of the two")
    load_migraphx()
    config = config.model_copy(update={"nn_max_batch_size": config.nn_max_batch_size or 1})
    return BackendChoice("migraphx", "migraphxTarget is ref", "MIGraphX's CPU interpreter", False, config)


def _checked(name: str, reason: str, gpu: Gpu | None, config: EvaluatorConfig) -> BackendChoice:
    """Return the choice of this back end, or raise `KatafleetError` if it cannot run here."""
    if name == "onnxruntime":
        return BackendChoice(name, reason, cpu_name(), False, config)
    if gpu and not gpu.accessible:
        raise KatafleetError(f"the {gpu.name} cannot be opened: {ACCESS_REMEDY}")
    if name == "migraphx":
        _check_migraphx(gpu)
    elif importlib.util.find_spec("torch") is None:
        remedy = ROCM_TORCH_REMEDY if gpu and gpu.vendor == "amd" else TORCH_REMEDY
        raise KatafleetError(
            f"PyTorch is needed for the {gpu.name if gpu else 'torch back end'}: {remedy}, "
            "or play on the CPU with --backend onnxruntime"
        )
    if gpu is None:
        return BackendChoice(name, f"{reason}, and no GPU was found", cpu_name(), False, config)
    return BackendChoice(name, reason, gpu.name, True, config)


def _check_migraphx(gpu: Gpu | None) -> None:
    from katafleet.nn.migraphx_backend.support import check_device

    if gpu is None or gpu.vendor != "amd":
        raise KatafleetError(
            "the migraphx back end needs an AMD GPU, and none is visible: `katafleet doctor` says why. "
            "Use --backend auto, or test without a device with --set migraphxTarget=ref"
        )
    check_device(gpu)
