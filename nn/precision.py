"""The number formats that a net may be computed in."""

from enum import StrEnum

from katafleet.configs.schema.evaluator import EvaluatorConfig


class Precision(StrEnum):
    """The format of a net's products and stored activations. Norms and pooling are always FP32."""

    FP32 = "FP32"
    FP16 = "FP16"
    INT8 = "8bit"
    """In the layers that bear it, and FP16 in the rest."""

    @property
    def remedy(self) -> str:
        """The flag for the next finer format."""
        return "--set nnPrecision=FP16" if self is Precision.INT8 else "--set useFP16=false"


def choose_precision(config: EvaluatorConfig, *, on_gpu: bool) -> Precision:
    """What the keys `nnPrecision` and `useFP16` mean on a device."""
    if config.nn_precision:
        return Precision(config.nn_precision)
    return Precision.FP16 if (on_gpu if config.use_fp16 is None else config.use_fp16) else Precision.FP32
