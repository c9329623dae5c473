"""Runs several requests at once, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

REQUESTS_AT_ONCE = 8
SMALL_REQUESTS_AT_ONCE = 32


def prefetched(
    function: Callable[[_Item], _Result], items: Iterable[_Item], at_once: int = REQUESTS_AT_ONCE
) -> Iterator[tuple[_Item, _Result]]:
    """Yields each item with `function(item)`, in order. Unlike `Executor.map`, it runs only `at_once` items ahead."""
    running: deque[tuple[_Item, Future[_Result]]] = deque()
    with ThreadPoolExecutor(at_once) as pool:
        for item in items:
            running.append((item, pool.submit(function, item)))
            if len(running) > at_once:
                done, future = running.popleft()
                yield done, future.result()
        for done, future in running:
            yield done, future.result()
