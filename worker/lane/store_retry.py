"""Retries a worker's store operations without limit, until the worker is stopping and its time is up."""

import logging
import math
from collections.abc import Callable
from typing import TypeVar

from katafleet.common import clock
from katafleet.storage import StoreUnavailable
from katafleet.worker.lane.status import SharedStatus
from katafleet.worker.lane.stopping import StopDeadline

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

TICK_SECONDS = 0.05
MAX_PAUSE_SECONDS = 5.0


class StoreRetry:
    """Retries steps that raise `StoreUnavailable`, with exponential backoff. Not thread-safe."""

    def __init__(self, shared: SharedStatus, deadline: StopDeadline) -> None:
        self.error: StoreUnavailable | None = None
        """The store's latest error while it is failing, and otherwise None."""
        self.began_at: float | None = None
        """When the step that is under way began, if one is. Any thread may read it."""
        self._shared, self._deadline = shared, deadline
        self._errors = 0
        self._last_error = -math.inf
        self._pause = TICK_SECONDS

    def seconds_since_error(self) -> float:
        return clock.monotonic() - self._last_error

    def once(self, step: Callable[[], _Result | None]) -> _Result | None:
        """Runs the step once and returns its result. If the store fails, it pauses and returns None."""
        try:
            return self._attempt(step)
        except StoreUnavailable:
            return None

    def until_done(self, step: Callable[[], _Result]) -> _Result:
        """Repeats the step until it succeeds. Once the stop deadline has passed, it raises the store's error."""
        while True:
            try:
                return self._attempt(step)
            except StoreUnavailable:
                if self._deadline.has_passed:
                    raise

    def _attempt(self, step: Callable[[], _Result]) -> _Result:
        self.began_at = clock.monotonic()
        try:
            result = step()
        except StoreUnavailable as error:
            self._note_failure(error)
            raise
        finally:
            self.began_at = None
        # Not every step reaches the store, but one that failed is always the next to be repeated.
        if self.error:
            self.error = None
            self._shared.update(store_error=None)
            log.info("the store works again")
            self._pause = TICK_SECONDS
        return result

    def _note_failure(self, error: StoreUnavailable) -> None:
        if self.error is None:
            log.warning(f"{error}. Trying again")
        self.error, self._errors = error, self._errors + 1
        self._shared.update(store_error=str(error), upload_errors=self._errors)
        self._last_error = clock.monotonic()
        clock.sleep(TICK_SECONDS)
        while not self._deadline.is_stopping and self.seconds_since_error() < self._pause:
            clock.sleep(TICK_SECONDS)
        self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)
