"""The number formats that a net may be computed in."""

from enum import StrEnum

from katafleet.configs.schema.evaluator import EvaluatorConfig


class Precision(StrEnum):
    """The format of a net's products and stored activations. Norms and pooling are always FP32."""

    FP32 = "FP32"
    FP16 = "FP16"
    INT8 = "8bit"
    """INT8 in the layers that tolerate it, and FP16 in the rest."""

    @property
    def remedy(self) -> str:
        """The command-line flag that selects the next more precise format, for error messages."""
        return "--set nnPrecision=FP16" if self is Precision.INT8 else "--set useFP16=false"


def choose_precision(config: EvaluatorConfig, *, on_gpu: bool) -> Precision:
    """Return the precision that the keys `nnPrecision` and `useFP16` select on a GPU or a CPU."""
    if config.nn_precision:
        return Precision(config.nn_precision)
    return Precision.FP16 if (on_gpu if config.use_fp16 is None else config.use_fp16) else Precision.FP32
