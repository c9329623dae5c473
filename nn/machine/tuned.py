"""The best settings that `katafleet tune` found for each kind of device, saved in the cache folder."""

import hashlib
import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from katafleet.common.paths import cache_dir
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.files import write_atomically

log = logging.getLogger(__name__)

TUNED_FIELDS = (
    "nn_max_batch_size",
    "nn_buckets",
    "nn_batches_in_flight",
    "migraphx_channels_last",
    "migraphx_winograd",
    "migraphx_weights_as_inputs",
    "migraphx_exhaustive_tune",
)


class Tuned(BaseModel):
    """The fastest settings on one kind of device."""

    format: Literal[1, 2] = 2
    device: str
    backend: Literal["migraphx", "torch", "onnxruntime"]
    settings: EvaluatorConfig
    """Only `TUNED_FIELDS` are used."""
    net: str
    evals_per_s: float


def tuned_path(device: str) -> Path:
    return cache_dir("tuned") / f"{hashlib.sha256(device.encode()).hexdigest()[:16]}.json"


def save_tuned(tuned: Tuned) -> Path:
    path = tuned_path(tuned.device)
    unused = set(EvaluatorConfig.model_fields) - set(TUNED_FIELDS)
    write_atomically(path, tuned.model_dump_json(indent=2, by_alias=True, exclude={"settings": unused}).encode())
    return path


def load_tuned(device: str) -> Tuned | None:
    """Return the saved settings for this kind of device, or None if there are none or they cannot be read."""
    path = tuned_path(device)
    try:
        tuned = Tuned.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        log.warning("%s cannot be read, so the default settings are used: run `katafleet tune` again", path)
        return None
    if tuned.format == 1:  # format 1 counted batches in flight per thread, not per device
        tuned.settings = tuned.settings.model_copy(update={"nn_batches_in_flight": None})
    return tuned
