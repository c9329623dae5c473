"""The operations on the queues, and the choice of the one whose batch goes next."""

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.frames import MAX_FRAMES
from katafleet.worker.dispatch.records import FIRST_THREAD, REQUEST_WORDS, RESULTS, Hub, Queue, QueueEntry, Traffic
from katafleet.worker.jit import inner, kernel, long_kernel
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.native import (
    WALL_CLOCK,
    address_of,
    condition_broadcast,
    condition_signal,
    condition_wait,
    mutex_lock,
    mutex_try_lock,
    mutex_unlock,
    read_clock,
    read_from_file,
    yield_core,
)
from katafleet.worker.search.records import NONE

_TRIES_BEFORE_SLEEPING = 200
"""How often `lock` spins. The mutex is held for well under a microsecond, and sleeping on it takes tens of them."""
_POLL_SECONDS = 0.001
"""How long a thread polls before it sleeps. A batch that takes longer gains little from a quicker wake-up."""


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
def polling_deadline(hub: Hub) -> float:
    """Return the time until which a thread that has just run out of work should poll for more, or else 0."""
    return read_clock(WALL_CLOCK) + _POLL_SECONDS if 0 < hub.requests <= hub.max_polling_requests else 0.0


@inner
def keeps_polling(deadline: float) -> bool:
    """Return False once the deadline has passed. Before that, let any thread that has work use this core."""
    if read_clock(WALL_CLOCK) >= deadline:
        return False
    yield_core()
    return True


@inner
def sleep(hub: Hub, queue: Queue, poll_until: float, for_any_game: bool) -> None:
    """Wait until this queue is signalled. The caller holds the mutex, which is released during the wait.

    Before `poll_until` it polls instead, until then at most, so the caller must check for work and call again. With
    `for_any_game`, a game in the queue ends the polling as a signal does.
    """
    queue.sleepers += 1
    if read_clock(WALL_CLOCK) < poll_until:
        unlock(hub)
        while not (queue.woken or (for_any_game and queue.length > 0)) and keeps_polling(poll_until):
            pass
        lock(hub)
    else:
        condition_wait(address_of(queue.condition), address_of(hub.mutex))
    queue.sleepers -= 1
    queue.woken = False


@inner
def wake(traffic: Traffic, index: int) -> None:
    """Wake one thread that sleeps on the queue `index`, unless that is NONE.

    Call it after `unlock` where possible, since it takes far longer than anything else done under the mutex.
    """
    if index != NONE:
        condition_signal(address_of(traffic.queues[index].condition))


@inner
def wake_search_threads(traffic: Traffic) -> None:
    """Wake the sleeping search threads that have games in their queues.

    Call it after `unlock`. No wake-up is lost, since a thread that was not asleep by then checks its queue before it
    sleeps.
    """
    for index in range(FIRST_THREAD, FIRST_THREAD + traffic.hubs[0].threads):
        if traffic.queues[index].sleepers > 0 and traffic.queues[index].length > 0:
            wake(traffic, index)


@inner
def push(queue: Queue, entries: RecordArray[QueueEntry], game: int) -> None:
    if queue.length == 0:
        queue.first = game
    else:
        entries[queue.last].next = game
    queue.last = game
    queue.length += 1


@inner
def pop(queue: Queue, entries: RecordArray[QueueEntry]) -> int:
    game = queue.first
    queue.first = entries[game].next
    queue.length -= 1
    return game


@inner
def send_to_search(traffic: Traffic, game: int) -> None:
    hub = traffic.hubs[0]
    push(traffic.queues[FIRST_THREAD + game % hub.threads], traffic.entries, game)
    hub.searching += 1


@inner
def send_to_net(traffic: Traffic, game: int) -> None:
    """Queue a game for its evaluation. Frames have their own queues only while games are more than the slots hold.

    With fewer games, that would only make the batches smaller. A batch runs in the largest frame that its games need.
    """
    hub, entry = traffic.hubs[0], traffic.entries[game]
    entry.asked_at = hub.rows_sent
    by_frame = hub.requests > hub.slots * hub.max_batch
    push(traffic.queues[entry.net_queue + (entry.frame if by_frame else 0)], traffic.entries, game)


@inner
def net_of(traffic: Traffic, index: int) -> int:
    """Return the first queue of the net that owns the queue `index`, or NONE for NONE."""
    return NONE if index == NONE else index - (index - FIRST_THREAD - traffic.hubs[0].threads) % MAX_FRAMES


@inner
def next_queue(traffic: Traffic) -> int:
    """Return the queue that should start a batch now, or NONE."""
    hub, entries = traffic.hubs[0], traffic.entries
    if hub.paused or hub.batches >= hub.slots:
        return NONE
    # With too few games to fill every slot, equal shares keep all the slots busy.
    enough = min(hub.max_batch, hub.requests // hub.slots)
    oldest = oldest_full = NONE
    oldest_time = oldest_full_time = hub.rows_sent + 1
    for index in range(FIRST_THREAD + hub.threads, hub.queues_in_use):
        queue = traffic.queues[index]
        if queue.length > 0:
            asked_at = entries[queue.first].asked_at
            if asked_at < oldest_time:
                oldest, oldest_time = index, asked_at
            if queue.length >= enough and asked_at < oldest_full_time:
                oldest_full, oldest_full_time = index, asked_at
    # A queue with few games gets one small batch for each turn of all the games, so it slows the others little.
    if oldest == NONE or hub.rows_sent - oldest_time >= hub.requests:
        return oldest
    if oldest_full != NONE:
        return oldest_full
    # Waiting for a fuller batch is worth it while the device has other work, or the search threads have many games.
    return oldest if hub.searching <= (traffic.queues[oldest].length if hub.batches == 0 else 0) else NONE


@inner
def net_to_wake(traffic: Traffic) -> int:
    """Return the queue to pass to `wake` after a change that may let a batch start, or NONE, and mark it as woken."""
    index = net_of(traffic, next_queue(traffic))
    if index == NONE or traffic.queues[index].sleepers == 0 or traffic.queues[index].woken:
        return NONE
    traffic.queues[index].woken = True
    return index


@inner
def _submit(traffic: Traffic, requests: NDArray[np.int64], count: int, reply_pipe: int) -> None:
    for i in range(count):
        entry = traffic.entries[int(requests[i, 0])]
        entry.net_queue, entry.frame, entry.reply_pipe = requests[i, 1], requests[i, 2], reply_pipe
        send_to_search(traffic, requests[i, 0])
    traffic.hubs[0].requests += count


@long_kernel
def run_intake(traffic: Traffic, requests: NDArray[np.int64], request_pipe: int, reply_pipe: int) -> None:
    """Submit the requests that another process writes to a pipe, until it closes the pipe. `requests` is a buffer."""
    while True:
        size = read_from_file(request_pipe, address_of(requests), requests.nbytes)
        if size == 0:
            return
        if size > 0:  # a read fails only if a signal interrupts it
            lock(traffic.hubs[0])
            _submit(traffic, requests, size // (REQUEST_WORDS * requests.itemsize), reply_pipe)
            unlock(traffic.hubs[0])
            wake_search_threads(traffic)


@kernel
def exchange(traffic: Traffic, requests: NDArray[np.int64], count: int, results: NDArray[np.int64]) -> int:
    """Submit the first `count` of `requests` [games, REQUEST_WORDS], and move finished games to `results`.

    Returns their number. If no game is finished, the next result writes a byte to `Hub.results_pipe`.
    """
    hub, queue = traffic.hubs[0], traffic.queues[RESULTS]
    lock(hub)
    _submit(traffic, requests, count, NONE)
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
    """Wake every sleeping thread. Python calls this after it has paused, resumed, stopped or closed something."""
    hub = traffic.hubs[0]
    lock(hub)
    for index in range(hub.queues_in_use):
        condition_broadcast(address_of(traffic.queues[index].condition))
    unlock(hub)
