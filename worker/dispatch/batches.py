"""The loop of a batch thread, which owns one slot of one net: gather the inputs, run the batch, scatter the outputs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.native import IS_QUERY
from katafleet.worker.dispatch.queues import (
    keeps_polling,
    lock,
    net_of,
    net_to_wake,
    next_queue,
    polling_deadline,
    pop,
    send_to_search,
    sleep,
    unlock,
    wake,
    wake_search_threads,
)
from katafleet.worker.dispatch.records import (
    CALL_FAILED,
    NOT_FINITE,
    NOTHING_TO_RUN,
    RUN_IN_PYTHON,
    NetTables,
    SlotMemory,
    Traffic,
)
from katafleet.worker.jit import inner, kernel, long_kernel
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.native import WALL_CLOCK, call_c, read_clock
from katafleet.worker.search.records import NetBuffers, Search


@inner
def _copy_row(target: NDArray[Any], source: NDArray[Any]) -> None:
    # Either side may have room for an optimistic policy that the other does not use.
    for i in range(min(len(target), len(source))):
        target[i] = source[i]


@inner
def _copy_inputs(target: NetBuffers, target_row: int, source: NetBuffers, source_row: int) -> None:
    _copy_row(target.planes[target_row], source.planes[source_row])
    _copy_row(target.global_features[target_row], source.global_features[source_row])
    target.symmetry[target_row] = source.symmetry[source_row]


@inner
def _copy_outputs(
    target: NetBuffers, target_row: int, source: NetBuffers, source_row: int, with_ownership: bool
) -> None:
    _copy_row(target.policy[target_row], source.policy[source_row])
    _copy_row(target.values[target_row], source.values[source_row])
    if with_ownership:
        _copy_row(target.ownership[target_row], source.ownership[source_row])


@inner
def _are_finite(array: NDArray[np.float32], rows: int) -> bool:
    finite = 0
    for row in range(rows):
        for column in range(array.shape[1]):
            finite += abs(array[row, column]) < np.float32(math.inf)
    return finite == rows * int(array.shape[1])


@inner
def _gather(traffic: Traffic, net: NetTables, slot: SlotMemory, game_rows: NetBuffers, wait: bool) -> bool:
    """Fill the slot from one of the net's queues once it is that queue's turn, and return whether it was filled.

    The rows after the batch's last one keep the valid inputs of earlier batches, and serve as padding.
    """
    hub, batch = traffic.hubs[0], slot.batches[0]
    first_queue, poll_until = traffic.queues[batch.net_queue], polling_deadline(hub)
    lock(hub)
    turn = next_queue(traffic)
    while hub.stopping or net_of(traffic, turn) != batch.net_queue:
        if hub.stopping or first_queue.closed or not wait:
            unlock(hub)
            return False
        wake(traffic, net_to_wake(traffic))  # the turn may have passed to another net while this thread woke
        sleep(hub, first_queue, poll_until, False)
        turn = next_queue(traffic)
    queue = traffic.queues[turn]
    batch.rows, batch.frame = net.rows_to_send[min(queue.length, len(slot.games))], 0
    for row in range(batch.rows):
        game = pop(queue, traffic.entries)
        slot.games[row], batch.frame = game, max(batch.frame, traffic.entries[game].frame)
    batch.sent_at = read_clock(WALL_CLOCK)
    if hub.batches == 0:
        hub.busy_since = batch.sent_at
    hub.batches += 1
    hub.rows_sent += batch.rows
    other = net_to_wake(traffic)
    unlock(hub)
    wake(traffic, other)
    for row in range(batch.rows):
        _copy_inputs(slot.rows, row, game_rows, slot.games[row])
    return True


@inner
def _scatter(
    traffic: Traffic, net: NetTables, slot: SlotMemory, game_rows: NetBuffers, searches: RecordArray[Search]
) -> None:
    """Copy a finished batch's outputs to its games, update the counters, and queue the games for their searches."""
    hub, batch = traffic.hubs[0], slot.batches[0]
    for row in range(batch.rows):
        game: int = slot.games[row]
        _copy_outputs(game_rows, game, slot.rows, row, searches[game].wants_ownership)
    lock(hub)
    # The sample is stored before the games are released, so it is never older than any outputs that a game has used.
    number = 0
    for bucket in range(len(net.batches)):
        number += net.batches[bucket]
    sample, row = number % len(net.samples.planes), number % batch.rows
    _copy_inputs(net.samples, sample, slot.rows, row)
    _copy_outputs(net.samples, sample, slot.rows, row, True)
    net.batches[net.bucket_of[batch.rows]] += 1
    net.evals[net.bucket_of[batch.rows]] += batch.rows

    for row in range(batch.rows):
        send_to_search(traffic, slot.games[row])
    now = read_clock(WALL_CLOCK)
    hub.busy_seconds += now - hub.busy_since
    hub.batch_seconds += now - batch.sent_at
    hub.busy_since = now
    hub.batches -= 1
    batch.rows = 0
    unlock(hub)
    wake_search_threads(traffic)


@long_kernel
def run_batches(
    traffic: Traffic, net: NetTables, slot: SlotMemory, rows: NetBuffers, searches: RecordArray[Search], wait: bool
) -> int:
    """Run batches until the dispatcher stops, the net is closed or a batch fails. Without `wait`, run at most one.

    Returns the reason for stopping. After RUN_IN_PYTHON, the caller runs the batch and calls again. No game receives
    the outputs of a batch that failed.
    """
    batch, outputs = slot.batches[0], slot.rows
    while True:
        if batch.rows > 0:
            for array in (outputs.policy, outputs.values, outputs.ownership):
                if not _are_finite(array, batch.rows):
                    return NOT_FINITE
            _scatter(traffic, net, slot, rows, searches)
            if not wait:
                return NOTHING_TO_RUN
        if not _gather(traffic, net, slot, rows, wait):
            return NOTHING_TO_RUN
        calls = slot.calls[batch.frame, net.bucket_of[batch.rows]]
        if len(calls) == 0:
            return RUN_IN_PYTHON
        for index in range(len(calls)):
            if calls[index, IS_QUERY]:
                poll_until = polling_deadline(traffic.hubs[0])
                while keeps_polling(poll_until) and call_c(calls[index]) != 0:
                    pass
                continue
            batch.failed_call, batch.status = index, call_c(calls[index])
            if batch.status != 0:
                return CALL_FAILED


@kernel
def copy_samples(traffic: Traffic, net: NetTables, target: NetBuffers) -> int:
    """Copy the net's sample rows to `target`, and return the number of batches that the net had run by then."""
    batches = 0
    lock(traffic.hubs[0])
    for row in range(len(target.planes)):
        _copy_inputs(target, row, net.samples, row)
        _copy_outputs(target, row, net.samples, row, True)
    for bucket in range(len(net.batches)):
        batches += net.batches[bucket]
    unlock(traffic.hubs[0])
    return batches


@kernel
def copy_counts(traffic: Traffic, net: NetTables, target: NDArray[np.int64]) -> None:
    """Copy the net's counts of evaluations and of batches to `target` [2, K], as they are at one instant."""
    lock(traffic.hubs[0])
    for bucket in range(len(net.batches)):
        target[0, bucket], target[1, bucket] = net.evals[bucket], net.batches[bucket]
    unlock(traffic.hubs[0])
