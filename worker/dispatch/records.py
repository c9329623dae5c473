"""The queues in which games wait, and the dispatcher's counters. One mutex guards all of them.

A game with a request is in one of five places: in its search thread's queue, being searched, in a net's queue, in a
batch, or among the results. It passes through the first four once for each evaluation.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.kernel_records import Float64, Int32, Int64, KernelRecord, RecordArray
from katafleet.worker.native import PTHREAD_WORDS
from katafleet.worker.search.records import NetBuffers

# Indices into `Traffic.queues`. The nets' queues follow those of the search threads. Each net has MAX_FRAMES in a row,
# one for each frame, and is known by the first. Its batch threads all sleep on that one.
RESULTS = 0
FIRST_THREAD = 1

REQUEST_WORDS = 3
"""A request is submitted as three int64: the game, its net's first queue and the index of its frame."""


class Hub(KernelRecord):
    """The dispatcher's mutex, limits and counters, which all its threads share."""

    mutex: Annotated[NDArray[np.uint64], PTHREAD_WORDS]
    """A pthread mutex."""
    threads: Int64
    """The number of search threads."""
    slots: Int64
    """The maximum number of batches in flight, over all nets."""
    max_batch: Int64
    """The maximum number of rows in a batch."""
    max_polling_requests: Int64
    """With at most this many requests, a thread that has no work polls for a while before it sleeps."""
    queues_in_use: Int64
    """How many of `Traffic.queues` have been initialised."""
    results_pipe: Int64
    """The file descriptor to which a byte is written to wake Python, or NONE while there are no threads."""
    requests: Int64
    """The number of games that have a request and no result yet."""
    searching: Int64
    """How many of those games are being searched, or wait in a search thread's queue."""
    batches: Int64
    """The number of batches in flight."""
    rows_sent: Int64
    """The total number of rows in all batches so far. It serves as the clock for `QueueEntry.asked_at`."""
    busy_since: Float64
    """The start of the busy time that has not been added to `busy_seconds` yet."""
    busy_seconds: Float64
    """The total time for which at least one batch was in flight."""
    batch_seconds: Float64
    """The sum of the times for which each batch was in flight."""
    paused: bool
    """While True, no batch starts."""
    stopping: bool
    """Once True, the threads return."""


class Queue(KernelRecord):
    """A first-in, first-out queue of games, as a linked list through `QueueEntry.next`."""

    condition: Annotated[NDArray[np.uint64], PTHREAD_WORDS]
    """The pthread condition variable on which the queue's consumers sleep."""
    first: Int64
    """The game at the head, if the queue is not empty."""
    last: Int64
    """The game at the tail, if the queue is not empty."""
    length: Int64
    sleepers: Int64
    """The number of threads that are waiting for a game from this queue."""
    woken: Int64
    """1 if one of the sleepers has been signalled and has not woken yet."""
    closed: Int64
    """1 if the queue's net has been removed, which makes its batch threads return."""
    cpu_seconds: Float64
    """In a search thread's queue, the CPU time that the thread has used."""
    padding: Int64
    """Fills the record to two cache lines."""


class QueueEntry(KernelRecord):
    """One game's state in the queues."""

    next: Int32
    """The game behind this one in its queue."""
    net_queue: Int32
    """The first queue of the net that evaluates the game's current request."""
    frame: Int64
    """The index of the smallest of that net's frames that holds the game's board."""
    asked_at: Int64
    """The value of `Hub.rows_sent` when the game joined one of that net's queues."""
    reply_pipe: Int32
    """The file descriptor to which `game` is written once its result is ready, or NONE for the queue of results."""
    game: Annotated[NDArray[np.int32], 1]
    """The game's own index."""


class Traffic(NamedTuple):
    """The state that all of a dispatcher's threads share."""

    hubs: RecordArray[Hub]
    """[1]"""
    queues: RecordArray[Queue]
    """The queue of results, then one for each search thread, then MAX_FRAMES for each net."""
    entries: RecordArray[QueueEntry]
    """[games]"""


class NetTables(NamedTuple):
    """The state that one net's batch threads share. B is the net's largest batch, and K the number of its buckets."""

    rows_to_send: NDArray[np.int64]
    """[B + 1]. How many rows to put in a batch, indexed by the number of games that wait."""
    bucket_of: NDArray[np.int64]
    """[B + 1]. The index of a batch's bucket, indexed by its number of rows."""
    evals: NDArray[np.int64]
    """[K]. The number of rows evaluated so far in each bucket."""
    batches: NDArray[np.int64]
    """[K]. The number of batches run so far in each bucket."""
    samples: NetBuffers
    """A ring buffer with one row from each of the latest batches."""


class BatchState(KernelRecord):
    """The state of the batch in one slot."""

    net_queue: Int64
    """The first of the queues from which the slot is filled."""
    frame: Int64
    """The index of the frame that the batch runs in."""
    rows: Int64
    """The number of rows in the batch, or 0 while the slot is free."""
    sent_at: Float64
    """The time at which the batch was taken from the queue."""
    failed_call: Int64
    """The index of the last C call made, which after CALL_FAILED is the one that failed."""
    status: Int64
    """The status that this call returned."""


class SlotMemory(NamedTuple):
    """The memory of one slot, which holds one batch of one net."""

    batches: RecordArray[BatchState]
    """[1]"""
    games: NDArray[np.int64]
    """[B]. The game that each row belongs to."""
    rows: NetBuffers
    """[B]. The back end's own buffers."""
    calls: NDArray[np.int64]
    """[frames, K, calls, CALL_WORDS]. The C calls that run each bucket. Without any, Python runs it."""


# The return values of `run_batches`.
NOTHING_TO_RUN, RUN_IN_PYTHON, CALL_FAILED, NOT_FINITE = range(4)
