"""Compiling, capturing and timing launches, in ways that are safe while other threads keep the device busy."""

import os
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

import torch

from katafleet.nn.native import NativeCall
from katafleet.nn.torch_backend import runtime
from katafleet.nn.torch_backend.launch import Launch

_REPEATS = 6
_REPLAYS = 4
_SECONDS_FROM_CACHE = 0.03
_SECONDS_FOR_FIRST = 1.0
"""The wait for the first kernel. Triton initialises with it, and would do so again on any thread that starts sooner."""


def compile_all(launches: Iterable[Launch]) -> dict[str, BaseException]:
    """Compile each distinct kernel, on all cores. Returns the failures by signature."""
    distinct = {launch.signature: launch for launch in launches}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)), "compile") as pool:
        for number, launch in enumerate(distinct.values()):
            # The wait lets a cached kernel finish first, since threads that read the cache only contend for the GIL.
            wait([pool.submit(launch.fill_caches)], _SECONDS_FROM_CACHE if number else _SECONDS_FOR_FIRST)
    # One at a time: Triton 3.6 loads every launcher into one module, so two threads can each get the other's.
    failures: dict[str, BaseException] = {}
    for signature, launch in distinct.items():
        try:
            launch.compile()
        except Exception as error:
            failures[signature] = error
    return failures


@cache
def _second_stream() -> torch.cuda.Stream:
    return runtime.new_stream(torch.cuda.current_stream().device)


class Graph:
    """A captured graph. Dropping it frees nothing until `free_unused` is called.

    On ROCm, freeing a graph waits for the whole device, which voids any capture on another thread. So that must not be
    left to whichever thread drops the last reference.
    """

    def replay(self, stream: torch.cuda.Stream) -> NativeCall:
        return runtime.replay(_torch_graphs[weakref.ref(self)], stream)


_torch_graphs: dict[weakref.ref[Graph], torch.cuda.CUDAGraph] = {}


def free_unused() -> None:
    """Free the graphs that have been dropped. No other thread may be capturing."""
    for reference in [each for each in _torch_graphs if each() is None]:
        del _torch_graphs[reference]


def capture(launches: Sequence[Launch], beside: Sequence[Launch] = ()) -> Graph:
    """Record compiled launches on the current stream, which no other thread may be using, and `beside` on a second.

    `torch.cuda.graph` would wait for the whole device, and by default makes other threads' calls fail meanwhile.
    """
    free_unused()
    graph, first, second = Graph(), torch.cuda.current_stream(), _second_stream()
    recording = _torch_graphs[weakref.ref(graph)] = torch.cuda.CUDAGraph()
    recording.capture_begin(capture_error_mode="thread_local")
    try:
        if beside:
            second.wait_stream(first)
            with torch.cuda.stream(second):
                for launch in beside:
                    launch.run()
        for launch in launches:
            launch.run()
        if beside:
            first.wait_stream(second)
    finally:
        recording.capture_end()
    return graph


def seconds_for(launch: Launch) -> float:
    """Return the time of one launch, as the best of a few replays, since another net on the device can only add time.

    The launch runs on two streams, as in play, where one batch uses the multiprocessors that the tail of another's
    kernel leaves idle. Timing on one stream favours small tiles, which are up to a fifth slower in play. Afterwards the
    launch's output buffers hold garbage.
    """
    graph, stream = capture([launch] * _REPEATS, beside=[launch] * _REPEATS), torch.cuda.current_stream()
    events = []
    for _ in range(1 + _REPLAYS):
        graph.replay(stream).run()
        events.append(runtime.Event(stream))
    events[-1].wait()
    return min(end.seconds_since(start) for start, end in pairwise(events)) / (2 * _REPEATS)
