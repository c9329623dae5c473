"""`Dispatcher`, the Python side of the queues, which also starts and stops the threads that consume them."""

import dataclasses
import os
import select
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from katafleet.nn import Evaluator
from katafleet.nn.frames import MAX_FRAMES
from katafleet.worker.dispatch import records as r
from katafleet.worker.dispatch.links import MAX_RESULTS_PER_RECEIVE, Link
from katafleet.worker.dispatch.net_batches import NetBatches
from katafleet.worker.dispatch.queues import exchange, run_intake, wake_all
from katafleet.worker.dispatch.searching import run_searches
from katafleet.worker.kernel_records import aligned_zeros
from katafleet.worker.native import initialise
from katafleet.worker.search.forest import Forest, NetTraits
from katafleet.worker.search.records import NONE
from katafleet.worker.search.requests import Request, Result

MAX_NETS = 32_768
"""The maximum number of nets at once. It is this large because every game may be on a different net."""
MAX_TURNS_WITHOUT_BATCH = 64
"""Without threads, a batch is forced after this many results per game.

Games on tiny boards can run on the cache alone, and would otherwise starve the other games.
"""
MAX_POLLING_REQUESTS = 160
"""With at most this many games, idle threads poll before they sleep. Cores are then spare, and waking is slow."""


class Dispatcher(Link):
    """Passes games with requests to their search threads, and batches their evaluations for the nets.

    Only one thread may call `send` and `receive`. Until `start_threads`, that thread also does all the work, in a
    deterministic order.
    """

    def __init__(self, forest: Forest, *, slots: int, max_batch: int, polls: bool = False) -> None:
        """`polls` lets idle threads keep their cores, so it does not suit a net that runs on those cores."""
        super().__init__(forest)
        self._forest = forest
        self._first_net = r.FIRST_THREAD + forest.threads
        queues = aligned_zeros((self._first_net + MAX_NETS * MAX_FRAMES,), r.Queue.dtype)
        self._traffic = r.Traffic(aligned_zeros((1,), r.Hub.dtype), queues, r.QueueEntry.zeros(forest.games))
        initialise("mutex", self._traffic.hubs["mutex"])
        initialise("cond", queues["condition"][: self._first_net])
        self._hub = hub = self._traffic.hubs[0]
        hub["threads"], hub["slots"], hub["max_batch"] = forest.threads, slots, max_batch
        hub["queues_in_use"], hub["results_pipe"] = self._first_net, NONE
        hub["max_polling_requests"] = MAX_POLLING_REQUESTS if polls else 0

        self._traffic.entries["game"][:, 0] = range(forest.games)
        self._results_since_batch = 0
        self._results = np.zeros(MAX_RESULTS_PER_RECEIVE, np.int64)
        self._lock = threading.Lock()
        self._nets: dict[int, NetBatches] = {}
        self._threads: dict[int, list[threading.Thread]] = {}
        """The running threads, by the queue that they consume."""
        self._pipe: tuple[int, int] | None = None
        self._poll = select.poll()
        self.failure: BaseException | None = None
        """The exception that stopped the threads, if there was one."""

    def add_net(self, evaluator: Evaluator) -> NetBatches:
        """Give a net its queues and, if the threads are running, its batch threads. Any thread may call this."""
        with self._lock:
            first_queues = range(self._first_net, len(self._traffic.queues), MAX_FRAMES)
            queue = next(index for index in first_queues if index not in self._nets)
            if queue == self._hub["queues_in_use"]:
                initialise("cond", self._traffic.queues["condition"][queue : queue + MAX_FRAMES])
                self._hub["queues_in_use"] += MAX_FRAMES
            self._traffic.queues["closed"][queue] = False
            net = self._nets[queue] = NetBatches(evaluator, queue, self._traffic, self._forest)
            if self._pipe:
                self._start_batch_threads(net)
        return net

    def remove_net(self, net: NetBatches) -> None:
        """Close a net's queues and end its batch threads. Its evaluator is not used afterwards.

        Any thread may call this, once no request uses the net.
        """
        with self._lock:
            self._traffic.queues["closed"][net.queue] = True
        self._end_threads(net.queue)
        with self._lock:
            del self._nets[net.queue]

    def start_threads(self) -> None:
        """Start the search threads, and a batch thread for each slot of each net."""
        with self._lock:
            self._pipe = os.pipe()
            self._poll.register(self._pipe[0], select.POLLIN)
            self._hub["results_pipe"] = self._pipe[1]
            for number in range(self._forest.threads):
                work = partial(run_searches, self._traffic, self._forest.memory, number, True)
                self._start_thread(r.FIRST_THREAD + number, f"engine-search-{number}", work)
            for net in self._nets.values():
                if not self._traffic.queues["closed"][net.queue]:
                    self._start_batch_threads(net)

    def serve(self, request_pipe: int, reply_pipe: int) -> None:
        """Start a thread for the requests of another process's `PipeLink`. That process must end before `stop`."""
        work = partial(run_intake, self._traffic, np.empty_like(self._requests), request_pipe, reply_pipe)
        self._start_thread(r.RESULTS, "engine-intake", work)

    def _start_batch_threads(self, net: NetBatches) -> None:
        for number in range(len(net.evaluator.slots)):
            self._start_thread(net.queue, f"engine-batches-{number}", partial(net.run, number, True))

    def _start_thread(self, queue: int, name: str, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self._hub["stopping"] = True
                wake_all(self._traffic)

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._threads.setdefault(queue, []).append(thread)

    def _end_threads(self, *queues: int) -> None:
        if threads := [thread for queue in queues for thread in self._threads.get(queue, ())]:
            wake_all(self._traffic)
        for thread in threads:
            thread.join()
        for queue in queues:
            self._threads.pop(queue, None)

    def stop(self) -> None:
        """Wait for the batches in flight, and end the threads. `receive` must not be running."""
        self._hub["stopping"] = True
        with self._lock:
            pipe, self._pipe = self._pipe, None
        self._end_threads(*self._threads)
        for end in pipe or ():
            os.close(end)

    def set_paused(self, paused: bool) -> None:
        """Pause or resume. While the dispatcher is paused, no batch starts."""
        if paused != self._hub["paused"]:
            self._hub["paused"] = paused
            if self._pipe:
                wake_all(self._traffic)

    def receive(self, max_seconds: float) -> list[int]:
        """Without threads, it runs a batch instead of waiting."""
        games = self._exchange()
        if self._pipe is None:
            return games or self._work_without_threads(max_seconds)
        if not games and self._poll.poll(1000 * max_seconds):
            os.read(self._pipe[0], select.PIPE_BUF)
            return self._exchange()
        return games

    def _exchange(self) -> list[int]:
        count, self._request_count = self._request_count, 0
        games: list[int] = self._results[: exchange(self._traffic, self._requests, count, self._results)].tolist()
        self._results_since_batch += len(games)
        return games

    def search_here(self) -> None:
        """Do on the calling thread what the search threads would, until their queues are empty."""
        for thread in range(self._forest.threads):
            run_searches(self._traffic, self._forest.memory, thread, False)

    def _work_without_threads(self, max_seconds: float) -> list[int]:
        """Do one round of the search and batch threads' work on the calling thread."""
        self.search_here()
        games = self._exchange()
        if not games or self._results_since_batch > MAX_TURNS_WITHOUT_BATCH * self._forest.games:
            self._results_since_batch = 0
            with self._lock:
                lengths = self._traffic.queues["length"]
                nets = [net for queue, net in self._nets.items() if lengths[queue : queue + MAX_FRAMES].any()]
            for net in nets:
                net.run(0, False)
            if not (games or nets):
                time.sleep(max_seconds)
        return games

    def queued_games(self) -> tuple[int, int]:
        """Return how many games have a request, and how many of those are with the search threads."""
        return int(self._hub["requests"]), int(self._hub["searching"])

    @property
    def search_seconds(self) -> float:
        """The CPU time spent searching."""
        return float(self._traffic.queues["cpu_seconds"][: self._first_net].sum())

    @property
    def busy_seconds(self) -> float:
        """The time for which at least one batch was in flight."""
        return float(self._hub["busy_seconds"])

    @property
    def batch_seconds(self) -> float:
        """The sum of the times for which each batch was in flight."""
        return float(self._hub["batch_seconds"])


def run_requests(forest: Forest, evaluator: Evaluator, net: NetTraits, requests: Sequence[Request]) -> list[Result]:
    """Run the requests on a forest's first games, and return their results. Each position keeps its own `AreaModes`."""
    dispatcher = Dispatcher(forest, slots=1, max_batch=evaluator.buckets[-1])
    batches = dispatcher.add_net(evaluator)
    for game, request in enumerate(requests):
        modes = request.position.area_modes
        own = net if modes == net.area_modes else dataclasses.replace(net, **modes._asdict())
        forest.start(game, request, own)
        dispatcher.send(game, batches.route)
    waiting = len(requests)
    while waiting:
        waiting -= len(dispatcher.receive(0))
    return [forest.result(game) for game in range(len(requests))]
