"""Joining and leaving the queues, and which net's questions go next."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.dispatch.records import FIRST_THREAD, RESULTS, Hub, Queue, QueueEntry, Traffic
from katafleet.worker.jit import inner, kernel
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.native import (
    address_of,
    condition_broadcast,
    condition_signal,
    condition_wait,
    mutex_lock,
    mutex_try_lock,
    mutex_unlock,
)
from katafleet.worker.search.records import NONE

_TRIES_BEFORE_SLEEPING = 200
"""The mutex is held for well under a microsecond, and sleeping for it takes tens."""


@inner
def lock(hub: Hub) -> None:
    for _ in range(_TRIES_BEFORE_SLEEPING):
        if mutex_try_lock(address_of(hub.mutex)) == 0:
            return
    mutex_lock(address_of(hub.mutex))


@inner
def unlock(hub: Hub) -> None:
    mutex_unlock(address_of(hub.mutex))


@inner
def sleep(hub: Hub, queue: Queue) -> None:
    """Until there may be something for this queue. The mutex is held before and after."""
    queue.sleepers += 1
    condition_wait(address_of(queue.condition), address_of(hub.mutex))
    queue.sleepers -= 1
    queue.woken = False


@inner
def wake(traffic: Traffic, index: int) -> None:
    """After `unlock`, since waking a thread takes far longer than anything else done under the mutex."""
    if index != NONE:
        condition_signal(address_of(traffic.queues[index].condition))


@inner
def wake_search_threads(traffic: Traffic) -> None:
    """After `unlock`. A thread that was not asleep by then looks at its queue before it sleeps."""
    for index in range(FIRST_THREAD, FIRST_THREAD + traffic.hubs[0].threads):
        if traffic.queues[index].sleepers > 0 and traffic.queues[index].length > 0:
            wake(traffic, index)


@inner
def push(queue: Queue, places: RecordArray[QueueEntry], game: int) -> None:
    if queue.length == 0:
        queue.first = game
    else:
        places[queue.last].next = game
    queue.last = game
    queue.length += 1


@inner
def pop(queue: Queue, places: RecordArray[QueueEntry]) -> int:
    game = queue.first
    queue.first = places[game].next
    queue.length -= 1
    return game


@inner
def send_to_search(traffic: Traffic, game: int) -> None:
    hub = traffic.hubs[0]
    push(traffic.queues[FIRST_THREAD + game % hub.threads], traffic.entries, game)
    hub.searching += 1


@inner
def next_net(traffic: Traffic) -> int:
    """The queue of the net that should start a batch now, or NONE."""
    hub, places = traffic.hubs[0], traffic.entries
    if hub.paused or hub.batches >= hub.slots:
        return NONE
    # With too few games to fill every slot, equal shares keep the slots going side by side.
    enough = min(hub.largest_batch, hub.requests // hub.slots)
    oldest = oldest_full = NONE
    oldest_time = oldest_full_time = hub.rows_sent + 1
    for index in range(FIRST_THREAD + hub.threads, hub.queues_in_use):
        queue = traffic.queues[index]
        if queue.length > 0:
            asked_at = places[queue.first].asked_at
            if asked_at < oldest_time:
                oldest, oldest_time = index, asked_at
            if queue.length >= enough and asked_at < oldest_full_time:
                oldest_full, oldest_full_time = index, asked_at
    # A net with few games gets one small batch for each turn of all the games, and so costs the other little.
    if oldest == NONE or hub.rows_sent - oldest_time >= hub.requests:
        return oldest
    if oldest_full != NONE:
        return oldest_full
    # Waiting for more pays while the device has other work, or the search threads have plenty.
    return oldest if hub.searching <= (traffic.queues[oldest].length if hub.batches == 0 else 0) else NONE


@inner
def net_to_wake(traffic: Traffic) -> int:
    """What to give `wake` after a change that may let a batch start."""
    index = next_net(traffic)
    if index == NONE or traffic.queues[index].sleepers == 0 or traffic.queues[index].woken:
        return NONE
    traffic.queues[index].woken = True
    return index


@kernel
def exchange(traffic: Traffic, requests: NDArray[np.int64], count: int, results: NDArray[np.int64]) -> int:
    """Python's one call: hand over `count` of `requests` [games, 2], each a game and its net's queue, and take the
    games whose results are ready. Returns how many. After none, the next result is announced through the pipe.
    """
    hub, queue = traffic.hubs[0], traffic.queues[RESULTS]
    lock(hub)
    for i in range(count):
        traffic.entries[requests[i, 0]].net_queue = requests[i, 1]
        send_to_search(traffic, requests[i, 0])
    hub.requests += count
    taken = min(queue.length, len(results))
    for i in range(taken):
        results[i] = pop(queue, traffic.entries)
    queue.sleepers = taken == 0
    unlock(hub)
    if count:
        wake_search_threads(traffic)
    return taken


@kernel
def wake_all(traffic: Traffic) -> None:
    """After Python has paused, resumed, stopped or closed something."""
    hub = traffic.hubs[0]
    lock(hub)
    for index in range(hub.queues_in_use):
        condition_broadcast(address_of(traffic.queues[index].condition))
    unlock(hub)
