"""The batch sizes that are compiled (buckets), and the padding that fills a batch up to one."""

from bisect import bisect_left
from collections.abc import Sequence

from katafleet.nn.batch import Inputs

_GPU_MULTIPLE = 8


def bucket_ladder(max_batch: int, wanted: Sequence[int] | None, *, on_gpu: bool) -> tuple[int, ...]:
    """Return the bucket sizes in ascending order, ending with `max_batch`. `wanted` overrides the default sizes.

    Most batches are full. The smaller buckets serve the start and the end of a job.
    """
    if wanted is None and on_gpu:
        # Each size costs a compilation and device memory, and a GPU takes about as long for one row as for eight.
        wanted = [
            _GPU_MULTIPLE,
            *(max_batch * eighths // 8 // _GPU_MULTIPLE * _GPU_MULTIPLE for eighths in (1, 2, 4, 6)),
        ]
    elif wanted is None:
        wanted = [size << shift for shift in range(max_batch.bit_length()) for size in (1, 3)]
    return (*sorted({size for size in wanted if 0 < size < max_batch}), max_batch)


def rows_worth_sending(count: int, buckets: Sequence[int]) -> int:
    """Return how many of `count` ready rows to send now, for a caller whose other rows can wait.

    That is either all of them, with padding, or a full smaller bucket, whichever evaluates more rows a second.
    """
    index = bisect_left(buckets, count)
    below, above = buckets[max(0, index - 1)], buckets[index]
    overhead = 2 * buckets[0]  # the fixed cost of a batch, in rows: about 16 on a GPU and 2 on a CPU
    return count if count / (above + overhead) >= below / (below + overhead) else min(count, below)


def pad(inputs: Inputs, count: int, bucket: int) -> None:
    """Fill rows `count` to `bucket` with empty boards that fill the frame. A row with no board would divide by zero."""
    inputs.planes[count:bucket] = 1
    inputs.global_features[count:bucket] = 0
    inputs.symmetry[count:bucket] = 0
