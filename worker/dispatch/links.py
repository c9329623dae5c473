"""How games' requests reach a dispatcher and their results come back, in its own process or from another."""

import os
import select
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from katafleet.worker.dispatch.records import REQUEST_WORDS
from katafleet.worker.search.forest import ForestClient

MAX_RESULTS_PER_RECEIVE = 8
"""The maximum number of results per `receive`.

Those games' next requests are submitted together, so more would delay the first.
"""
_REQUESTS_PER_WRITE = select.PIPE_BUF // (8 * REQUEST_WORDS)
"""A pipe keeps a write of this size in one piece, so that its reader never gets part of a request."""


class Route(NamedTuple):
    """The way to one net's queues."""

    queue: int
    """The first of its queues. No other open net has the same."""
    frame_of_side: Sequence[int]
    """The index of the frame for a board, by its longer side."""
    lacks_optimism: bool
    """Whether some of the forest's bots cannot search with this net's evaluator."""


class Link(ABC):
    """Takes the requests of one forest client to the search threads. Only one thread may use it."""

    def __init__(self, forest: ForestClient) -> None:
        self._client = forest
        self._requests = np.zeros((forest.games, REQUEST_WORDS), np.int64)
        self._request_count = 0

    def send(self, game: int, route: Route) -> None:
        """Queue a game after `ForestClient.start`, to be evaluated by that net. The next `receive` submits it."""
        if route.lacks_optimism and self._client.needs_optimism(game):
            raise ValueError("a search with policy optimism needs an evaluator that was opened with optimistic=True")
        self._requests[self._request_count, 0] = game
        self._requests[self._request_count, 1] = route.queue
        self._requests[self._request_count, 2] = route.frame_of_side[self._client.longer_side(game)]
        self._request_count += 1

    @abstractmethod
    def receive(self, max_seconds: float) -> list[int]:
        """Submit the games that were sent, and return some games whose results are ready.

        If none is ready, it waits for up to `max_seconds`, and may then return no game.
        """


class PipeLink(Link):
    """The link of a process that does not have the dispatcher. The other ends of its pipes go to `Dispatcher.serve`.

    No lock is shared between the processes, so one that is killed cannot leave the other waiting.
    """

    def __init__(self, forest: ForestClient, request_pipe: int, reply_pipe: int, other_input: int) -> None:
        """`receive` also stops waiting when there is something to read from the file descriptor `other_input`."""
        super().__init__(forest)
        self.has_other_input = False
        self._request_pipe, self._reply_pipe, self._other_input = request_pipe, reply_pipe, other_input
        self._poll = select.poll()
        for descriptor in (reply_pipe, other_input):
            self._poll.register(descriptor, select.POLLIN)

    def receive(self, max_seconds: float) -> list[int]:
        count, self._request_count = self._request_count, 0
        for first in range(0, count, _REQUESTS_PER_WRITE):
            os.write(self._request_pipe, self._requests[first : min(count, first + _REQUESTS_PER_WRITE)].data)
        ready = dict(self._poll.poll(1000 * max_seconds))
        self.has_other_input = self._other_input in ready
        if self._reply_pipe not in ready:
            return []
        return memoryview(os.read(self._reply_pipe, 4 * MAX_RESULTS_PER_RECEIVE)).cast("i").tolist()
