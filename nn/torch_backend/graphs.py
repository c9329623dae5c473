"""Compiling, capturing and timing launches, in ways that are safe while other threads keep the device busy."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

import torch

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


def capture(launches: Sequence[Launch], beside: Sequence[Launch] = ()) -> torch.cuda.CUDAGraph:
    """Record compiled launches on the current stream, which no other thread may be using, and `beside` on a second.

    `torch.cuda.graph` would wait for the whole device, and by default makes other threads' calls fail meanwhile.
    """
    graph, first, second = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), _second_stream()
    graph.capture_begin(capture_error_mode="thread_local")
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
        graph.capture_end()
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
        runtime.replay(graph, stream).run()
        events.append(runtime.Event(stream))
    events[-1].wait()
    return min(end.seconds_since(start) for start, end in pairwise(events)) / (2 * _REPEATS)
