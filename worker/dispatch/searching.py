"""A search thread's loop."""

from katafleet.worker.dispatch.queues import lock, net_to_wake, pop, push, sleep, unlock, wake
from katafleet.worker.dispatch.records import FIRST_THREAD, RESULTS, Queue, Traffic
from katafleet.worker.jit import inner, long_kernel
from katafleet.worker.native import THREAD_CLOCK, address_of, seconds_on, write_to_file
from katafleet.worker.search.records import NONE, ForestMemory
from katafleet.worker.search.stepping import advance

_STEPS_PER_CLOCK_READING = 64


@inner
def _next_game(traffic: Traffic, own: Queue, wait: bool) -> int:
    hub = traffic.hubs[0]
    lock(hub)
    while wait and own.length == 0 and not hub.stopping:
        sleep(hub, own)
    game = pop(own, traffic.entries) if own.length > 0 and not hub.stopping else NONE
    unlock(hub)
    return game


@inner
def _pass_on(traffic: Traffic, own: Queue, game: int, has_question: bool) -> int:
    """Put a game in its net's queue or among the results. Returns the next game to search, if one waits."""
    hub, results, place = traffic.hubs[0], traffic.queues[RESULTS], traffic.entries[game]
    python_sleeps = False
    lock(hub)
    hub.searching -= 1
    if has_question:
        place.asked_at = hub.rows_sent
        push(traffic.queues[place.net_queue], traffic.entries, game)
    else:
        hub.requests -= 1
        push(results, traffic.entries, game)
        python_sleeps, results.sleepers = results.sleepers > 0, 0
    net = net_to_wake(traffic)
    following = pop(own, traffic.entries) if own.length > 0 and not hub.stopping else NONE
    unlock(hub)
    wake(traffic, net)
    if python_sleeps and hub.results_pipe != NONE:
        write_to_file(hub.results_pipe, address_of(traffic.entries), 1)  # any byte will do
    return following


@long_kernel
def run_searches(traffic: Traffic, memory: ForestMemory, thread: int, wait: bool) -> None:
    """Search this thread's games until the hub stops, or without `wait` until none is left to search."""
    own = traffic.queues[FIRST_THREAD + thread]
    zero = seconds_on(THREAD_CLOCK) - own.cpu_seconds
    steps = 0
    game = _next_game(traffic, own, wait)
    while game != NONE:
        game = _pass_on(traffic, own, game, advance(memory, thread, game))
        steps += 1
        if steps % _STEPS_PER_CLOCK_READING == 0:
            own.cpu_seconds = seconds_on(THREAD_CLOCK) - zero
        if game == NONE:
            game = _next_game(traffic, own, wait)
    own.cpu_seconds = seconds_on(THREAD_CLOCK) - zero
