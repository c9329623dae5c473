"""The number formats that a net may be computed in."""

from enum import StrEnum


class Precision(StrEnum):
    """The format of a net's products and stored activations. Norms and pooling are always FP32."""

    FP32 = "FP32"
    FP16 = "FP16"


def choose_precision(use_fp16: bool | None, *, on_gpu: bool) -> Precision:
    """What the key `useFP16` means on a device."""
    return Precision.FP16 if (on_gpu if use_fp16 is None else use_fp16) else Precision.FP32
