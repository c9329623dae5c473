"""Which back end runs on this machine, and why."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from configs.errors import InputError, KatafleetError
from configs.installation import install_command
from configs.schema.evaluator import EvaluatorConfig
from nn.devices import Gpu, find_gpus
from nn.host import cpu_name
from nn.tuned import TUNED_FIELDS, Tuned, load_tuned

BACKENDS = ("auto", "migraphx", "torch", "onnxruntime")
ACCESS_REMEDY = "add this user to the groups that own /dev/kfd and /dev/dri/renderD* (render and video)"
TORCH_REMEDY = f"install it with `{install_command('torch')}`"


@dataclass(frozen=True)
class BackendChoice:
    name: str
    reason: str
    device: str
    on_gpu: bool
    config: EvaluatorConfig = field(default_factory=EvaluatorConfig)
    """The settings it was chosen under, with what `katafleet tune` found for those left at auto."""

    @property
    def interpreted(self) -> bool:
        """MIGraphX's `ref` target, which takes seconds for one row of even a tiny net."""
        return self.name == "migraphx" and not self.on_gpu

    def completed(self, config: EvaluatorConfig) -> EvaluatorConfig:
        return _fill_in(config, self.config)


def check_backend_name(name: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"there is no back end '{name}': choose from {', '.join(BACKENDS)}")


def choose_backend(name: str, config: EvaluatorConfig, gpus: Sequence[Gpu] | None = None) -> BackendChoice:
    """For the first of `gpus`, by default the visible ones. A GPU that cannot be used is an error, never a CPU run."""
    check_backend_name(name)
    if config.migraphx_target == "ref":
        return _choose_ref(name, config)
    gpu = next(iter(find_gpus() if gpus is None else gpus), None)
    if name != "auto":
        return _checked(name, "it was asked for", gpu, config)
    default = "onnxruntime" if gpu is None else {"amd": "migraphx", "nvidia": "torch"}[gpu.vendor]
    if tuned := load_tuned(gpu.name if gpu else cpu_name()):
        return _from_tuned(tuned, gpu, config)
    return _checked(default, f"an {gpu.vendor.upper()} GPU was found" if gpu else "no GPU was found", gpu, config)


def _from_tuned(tuned: Tuned, gpu: Gpu | None, config: EvaluatorConfig) -> BackendChoice:
    reason = f"`katafleet tune` found it fastest here, with {tuned.net}"
    return replace(_checked(tuned.backend, reason, gpu, config), config=_fill_in(config, tuned.settings))


def _fill_in(config: EvaluatorConfig, found: EvaluatorConfig) -> EvaluatorConfig:
    return config.model_copy(update={key: getattr(found, key) for key in TUNED_FIELDS if getattr(config, key) is None})


def _choose_ref(name: str, config: EvaluatorConfig) -> BackendChoice:
    from nn.migraphx_backend.library import load_migraphx

    if name not in ("auto", "migraphx"):
        raise InputError(f"migraphxTarget=ref does not apply to the back end {name}: drop one of the two")
    load_migraphx()
    config = config.model_copy(update={"nn_max_batch_size": config.nn_max_batch_size or 1})
    return BackendChoice("migraphx", "migraphxTarget is ref", "MIGraphX's CPU interpreter", False, config)


def _checked(name: str, reason: str, gpu: Gpu | None, config: EvaluatorConfig) -> BackendChoice:
    if name == "onnxruntime":
        return BackendChoice(name, reason, cpu_name(), False, config)
    if gpu and not gpu.accessible:
        raise KatafleetError(f"the {gpu.name} cannot be opened: {ACCESS_REMEDY}")
    if name == "migraphx":
        _check_migraphx(gpu)
    elif importlib.util.find_spec("torch") is None:
        raise KatafleetError(
            f"PyTorch is needed for the {gpu.name if gpu else 'torch back end'}: {TORCH_REMEDY}, "
            "or play on the CPU with --backend onnxruntime"
        )
    if gpu is None:
        return BackendChoice(name, f"{reason}, and no GPU was found", cpu_name(), False, config)
    return BackendChoice(name, reason, gpu.name, True, config)


def _check_migraphx(gpu: Gpu | None) -> None:
    from nn.migraphx_backend.support import check_device

    if gpu is None or gpu.vendor != "amd":
        raise KatafleetError(
            "the migraphx back end needs an AMD GPU, and none is visible: `katafleet doctor` says why. "
            "Use --backend auto, or test without a device with --set migraphxTarget=ref"
        )
    check_device(gpu)
