"""Finds a device's fastest settings by timing real selfplay, one setting at a time."""

import importlib.util
import json
import logging
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import load_config
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn import DEFAULT_ARCHITECTURE, random_net, read_net
from katafleet.nn.machine.devices import Gpu, find_gpus
from katafleet.nn.machine.host import cpu_name
from katafleet.nn.machine.tuned import Tuned, save_tuned

log = logging.getLogger(__name__)

MIN_GAIN = 1.02
"""The speed-up that a change needs to be kept.

It must exceed the noise. Larger batches also have a cost: more games in flight, and so older data.
"""
_MAX_COMPILATION_SECONDS = 4 * 3600

Setting = bool | int | tuple[int, ...]
_MIGRAPHX_SWITCHES: dict[str, tuple[Setting, ...]] = {
    "migraphxChannelsLast": (True,),
    "migraphxWinograd": (False, True),
    "migraphxWeightsAsInputs": (False,),  # last, since what it gains depends on the layout
}
_GPU_BATCHING: dict[str, tuple[Setting, ...]] = {
    "nnMaxBatchSize": (128, 256, 512),
    "nnBatchesInFlight": (2, 3, 4),
    "nnBuckets": ((8, 32, 64, 96, 112, 128, 192, 224, 256, 384, 448),),
}
_CPU_BATCHING: dict[str, tuple[Setting, ...]] = {"nnMaxBatchSize": (4, 8)}


@dataclass(frozen=True)
class Candidate:
    """A back end and config settings to time."""

    backend: str
    settings: dict[str, Setting] = field(default_factory=dict)

    def overrides(self) -> list[str]:
        return [f"{key}={json.dumps(value, separators=(',', ':')).strip('[]')}" for key, value in self.settings.items()]

    def __str__(self) -> str:
        return " ".join([self.backend, *self.overrides()])


@dataclass(frozen=True)
class Trial:
    """The result of timing one candidate."""

    candidate: Candidate
    evals_per_s: float = 0.0
    failure: str = ""
    """Why the candidate cannot be used, such as a failed self-check. Empty if it works."""

    def __str__(self) -> str:
        return f"{self.candidate}: " + (
            f"failed ({self.failure})" if self.failure else f"{self.evals_per_s:,.0f} evals/s"
        )


def bench_in_child(
    candidate: Candidate, *, config: list[str], overrides: Sequence[str], model: Path | None, seconds: float
) -> Trial:
    """Time a candidate with `katafleet bench`, which runs the self-check first.

    It runs in a child process, so that a crash loses only this candidate.
    """
    command = [sys.executable, "-m", "katafleet", "bench", "--json", f"--seconds={seconds}"]
    command += [f"--config={file}" for file in config]
    command += [f"--backend={candidate.backend}", *([f"--model={model}"] if model else [])]
    command += [f"--set={override}" for override in (*overrides, *candidate.overrides())]
    try:
        limit = _MAX_COMPILATION_SECONDS + 2 * seconds
        child = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        return Trial(candidate, failure="it hung")
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        return Trial(
            candidate, failure=last_line if child.returncode > 0 else f"signal {-child.returncode} after: {last_line}"
        )
    return Trial(candidate, json.loads(child.stdout.strip().rpartition("\n")[2])["evals_per_s"])


def search_settings(
    gpu: Gpu | None, config: EvaluatorConfig, measure: Callable[[Candidate], Trial], *, exhaustive: bool = False
) -> tuple[Trial, list[Trial]]:
    """Search greedily, one setting at a time, and return the best trial and all trials.

    Keys that the config sets are not varied.
    """
    trials: list[Trial] = []
    fixed = {key for key, value in config.model_dump(by_alias=True).items() if value is not None}

    def better(best: Trial | None, candidate: Candidate) -> Trial:
        trials.append(trial := measure(candidate))
        log.info("%s", trial)
        return trial if best is None or trial.evals_per_s > best.evals_per_s * MIN_GAIN else best

    def improved(best: Trial, choices: dict[str, tuple[Setting, ...]]) -> Trial:
        for key in (key for key in choices if key not in fixed):
            for value in choices[key]:
                best = better(best, Candidate(best.candidate.backend, best.candidate.settings | {key: value}))
        return best

    usual = "onnxruntime" if gpu is None else "migraphx" if gpu.vendor == "amd" else "torch"
    best = better(None, Candidate(usual))
    if usual == "migraphx":  # even after a failure, since another layout may work
        best = improved(best, _MIGRAPHX_SWITCHES | ({"migraphxExhaustiveTune": (True,)} if exhaustive else {}))
    if usual != "torch" and importlib.util.find_spec("torch"):
        best = better(best, Candidate("torch"))
    if not best.evals_per_s:
        raise KatafleetError(f"no candidate works here, so nothing was saved. The first was {trials[0]}")
    return improved(best, _GPU_BATCHING if gpu else _CPU_BATCHING), trials


def as_tuned(winner: Trial, device: str, net_name: str) -> Tuned:
    candidate = winner.candidate
    facts = {"device": device, "net": net_name, "evals_per_s": winner.evals_per_s}
    return Tuned.model_validate(facts | {"backend": candidate.backend, "settings": candidate.settings})


@dataclass(frozen=True)
class Tuning:
    """What `tune` found, and where it saved the winner."""

    device: str
    net_name: str
    winner: Trial
    trials: Sequence[Trial]
    saved: Path

    def report(self) -> dict[str, object]:
        winner, *trials = (
            vars(trial.candidate) | {"evals_per_s": trial.evals_per_s, "failure": trial.failure or None}
            for trial in (self.winner, *self.trials)
        )
        return {"device": self.device, "winner": winner, "trials": trials, "saved": str(self.saved)}

    def text(self) -> str:
        text = f"fastest on {self.device} with {self.net_name}: {self.winner}\nsaved for --backend auto in {self.saved}"
        if flags := " ".join(f"--set {override}" for override in self.winner.candidate.overrides()):
            text += f"\nother machines do not read that file, so give a fleet's job: {flags}"
        return text


def tune_device(
    config: list[str], overrides: Sequence[str], model: Path | None, seconds: float, exhaustive: bool
) -> Tuning:
    """Tune the first GPU, or the CPU if there is none."""
    settings = load_config(config, overrides).evaluator
    gpu = next(iter(find_gpus()), None)
    if gpu and not model:
        raise InputError("the best settings for a GPU depend on the net: give --model, or make one with `model new`")
    net_name = (read_net(model) if model else random_net(DEFAULT_ARCHITECTURE)).name
    measure = partial(bench_in_child, config=config, overrides=overrides, model=model, seconds=seconds)
    winner, trials = search_settings(gpu, settings, measure, exhaustive=exhaustive)
    device = gpu.name if gpu else cpu_name()
    return Tuning(device, net_name, winner, trials, save_tuned(as_tuned(winner, device, net_name)))
