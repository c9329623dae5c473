"""The loop of a search thread."""

from katafleet.worker.dispatch.queues import (
    lock,
    net_to_wake,
    polling_deadline,
    pop,
    push,
    send_to_net,
    sleep,
    unlock,
    wake,
)
from katafleet.worker.dispatch.records import FIRST_THREAD, RESULTS, Queue, Traffic
from katafleet.worker.jit import inner, long_kernel
from katafleet.worker.native import THREAD_CLOCK, address_of, read_clock, write_to_file
from katafleet.worker.search.records import NONE, ForestMemory
from katafleet.worker.search.stepping import advance

_STEPS_PER_CLOCK_READING = 64


@inner
def _next_game(traffic: Traffic, own: Queue, wait: bool, poll_until: float) -> int:
    """Pop a game from the thread's queue, waiting for one if `wait` is set. Returns NONE if it is empty or stopped."""
    hub = traffic.hubs[0]
    lock(hub)
    while wait and own.length == 0 and not hub.stopping:
        sleep(hub, own, poll_until, True)
    game = pop(own, traffic.entries) if own.length > 0 and not hub.stopping else NONE
    unlock(hub)
    return game


@inner
def _hand_over(traffic: Traffic, own: Queue, game: int, needs_evaluation: bool) -> int:
    """Put a game in its net's queue, or report its result. Returns the next game to search, or NONE."""
    hub, results, entry = traffic.hubs[0], traffic.queues[RESULTS], traffic.entries[game]
    reply_pipe = NONE if needs_evaluation else entry.reply_pipe
    python_sleeps = False
    lock(hub)
    hub.searching -= 1
    if needs_evaluation:
        send_to_net(traffic, game)
    else:
        hub.requests -= 1
        if reply_pipe == NONE:
            push(results, traffic.entries, game)
            python_sleeps, results.sleepers = results.sleepers > 0, 0
    net = net_to_wake(traffic)
    following = pop(own, traffic.entries) if own.length > 0 and not hub.stopping else NONE
    unlock(hub)
    wake(traffic, net)
    if reply_pipe != NONE:
        write_to_file(reply_pipe, address_of(entry.game), entry.game.nbytes)
    if python_sleeps and hub.results_pipe != NONE:
        write_to_file(hub.results_pipe, address_of(traffic.entries), 1)  # any byte will do
    return following


@long_kernel
def run_searches(traffic: Traffic, memory: ForestMemory, thread: int, wait: bool) -> None:
    """Search this thread's games until the dispatcher stops or, without `wait`, until its queue is empty."""
    own = traffic.queues[FIRST_THREAD + thread]
    clock_offset = read_clock(THREAD_CLOCK) - own.cpu_seconds
    steps = 0
    game = _next_game(traffic, own, wait, 0.0)
    while game != NONE:
        game = _hand_over(traffic, own, game, advance(memory, thread, game))
        steps += 1
        if steps % _STEPS_PER_CLOCK_READING == 0:
            own.cpu_seconds = read_clock(THREAD_CLOCK) - clock_offset
        if game == NONE:
            poll_until = polling_deadline(traffic.hubs[0])
            idle_since = read_clock(THREAD_CLOCK) if poll_until else 0.0
            game = _next_game(traffic, own, wait, poll_until)
            if poll_until:  # polling is not searching
                clock_offset += read_clock(THREAD_CLOCK) - idle_since
    own.cpu_seconds = read_clock(THREAD_CLOCK) - clock_offset
