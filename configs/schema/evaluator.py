"""Settings of the evaluator: batches, the cache, precision and the back ends' switches."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from katafleet.configs.schema.base import Section

MAX_BATCH = 65536
MAX_BUCKETS = 32

PrecisionName = Literal["FP32", "FP16", "8bit"]


class EvaluatorConfig(Section):
    """How nets are run: batches, the cache, precision and the back ends' switches."""

    nn_max_batch_size: int | None = Field(
        None, ge=1, le=MAX_BATCH, description="Most rows in one batch. With auto, it is chosen for the device."
    )
    nn_cache_size_power_of_two: int = Field(
        16, ge=-1, le=48, description="The evaluation cache holds 2 to this power of positions. -1 turns it off."
    )
    nn_randomize: bool = Field(True, description="Evaluate each position under a random one of the 8 symmetries.")
    nn_rand_seed: str | None = Field(None, description="Text that is mixed into the seed of those symmetries.")
    use_fp16: bool | None = Field(
        None, alias="useFP16", description="Compute in FP16. With auto, a GPU does and a CPU does not."
    )
    nn_precision: PrecisionName | None = Field(
        None, description="With auto, as `useFP16` says. 8bit uses INT8 where it is accurate enough (torch only)."
    )
    require_max_board_size: bool = Field(
        False, description="Refuse boards that do not fill the net's frame. Masks are dropped whenever all boards do."
    )
    nn_buckets: tuple[Annotated[int, Field(ge=1, le=MAX_BATCH)], ...] | None = Field(
        None, description="Batch sizes to compile. Those above the largest batch are left out, and that size is added."
    )
    nn_batches_in_flight: int | None = Field(
        None, ge=1, le=8, description="Batches on a GPU at once. On the CPU, batches of games for each thread."
    )
    migraphx_target: Literal["gpu", "ref"] = Field(
        "gpu", description="ref is MIGraphX's very slow CPU interpreter, for testing without a device."
    )
    migraphx_channels_last: bool | None = Field(None, description="Let MIGraphX lay convolutions out as NHWC.")
    migraphx_winograd: bool | None = Field(
        None, description="Give all convolutions to MIOpen, which has Winograd, or with false to rocMLIR."
    )
    migraphx_weights_as_inputs: bool | None = Field(
        None,
        description="Compile once for a shape of net. With false, every net is compiled with its weights built in.",
    )
    migraphx_exhaustive_tune: bool | None = Field(
        None, description="Try every kernel variant when compiling, which takes far longer."
    )

    @property
    def wants_fp16(self) -> bool | None:
        """The value of `useFP16`, or what `nnPrecision` implies for it: an INT8 net runs its other layers in FP16."""
        return self.nn_precision != "FP32" if self.nn_precision else self.use_fp16

    def conflicts(self) -> Iterator[str]:
        if self.use_fp16 not in (None, self.wants_fp16):
            yield f"nnPrecision = {self.nn_precision} contradicts useFP16 = {str(self.use_fp16).lower()}: remove one"
        if self.nn_buckets is not None and len(self.nn_buckets) > MAX_BUCKETS:
            yield f"nnBuckets lists {len(self.nn_buckets)} sizes: each is compiled, so list at most {MAX_BUCKETS}"
