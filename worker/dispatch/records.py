"""The queues in which games wait, and what is counted of them. One mutex guards it all.

A game with a request is in its search thread's queue, being searched, in a net's queue, in a batch, or in the queue of
results. It goes round the first four once for each evaluation.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.native import PTHREAD_WORDS
from katafleet.worker.search.records import Rows

RESULTS = 0
FIRST_THREAD = 1
"""Places in `Traffic.queues`. The nets' queues follow the search threads'."""

HUB = np.dtype(
    [
        ("mutex", "u8", PTHREAD_WORDS),
        ("threads", "i8"),
        ("slots", "i8"),  # the most batches at once, over all nets
        ("largest_batch", "i8"),
        ("queues_in_use", "i8"),
        ("results_pipe", "i8"),  # a byte written to it wakes Python
        ("requests", "i8"),  # games with a request and no result yet
        ("searching", "i8"),  # those of them that are with a search thread
        ("batches", "i8"),  # in flight
        ("rows_sent", "i8"),
        ("busy_since", "f8"),
        ("busy_seconds", "f8"),  # for which any batch was in flight
        ("batch_seconds", "f8"),  # the sum over the batches
        ("paused", "?"),
        ("stopping", "?"),
    ],
    align=True,
)

QUEUE = np.dtype(
    [
        ("condition", "u8", PTHREAD_WORDS),
        ("first", "i8"),
        ("last", "i8"),
        ("length", "i8"),
        ("sleepers", "i8"),
        ("woken", "i8"),  # whether one of the sleepers has been told to wake
        ("closed", "i8"),
        ("cpu_seconds", "f8"),  # of a search thread
        ("padding", "i8"),  # to two cache lines
    ],
    align=True,
)

PLACE = np.dtype(
    [
        ("next", "i4"),  # the game behind it in its queue
        ("net_queue", "i4"),
        ("asked_at", "i8"),  # `rows_sent` when it joined that queue
    ],
    align=True,
)


class Traffic(NamedTuple):
    """Where every game is."""

    hubs: NDArray[Any]
    """[1] of HUB."""
    queues: NDArray[Any]
    places: NDArray[Any]
    """[games]"""


class NetTables(NamedTuple):
    """What the threads that run one net's batches share. B is its largest batch, and K the number of its buckets."""

    rows_to_send: NDArray[np.int64]
    """[B + 1], by the number of questions that wait."""
    bucket_of: NDArray[np.int64]
    """[B + 1], by the number of rows: a place among the K."""
    evals: NDArray[np.int64]
    """[K]"""
    batches: NDArray[np.int64]
    """[K]"""
    samples: Rows
    """A row from each of the latest batches."""


BATCH = np.dtype(
    [
        ("net_queue", "i8"),
        ("rows", "i8"),  # 0 while the slot is free
        ("sent_at", "f8"),
        ("failed_call", "i8"),
        ("status", "i8"),  # of that call
    ],
    align=True,
)


class SlotMemory(NamedTuple):
    """One batch of one net."""

    batches: NDArray[Any]
    """[1] of BATCH."""
    games: NDArray[np.int64]
    """[B]. Whose question each row is."""
    rows: Rows
    """[B]. The back end's own buffers."""
    calls: NDArray[np.int64]
    """[K, calls, 1 + CALL_ARGUMENTS]. With no calls, Python runs the batches."""


# Why `run_batches` returns.
NOTHING_TO_RUN, RUN_IN_PYTHON, CALL_FAILED, NOT_FINITE = range(4)
