"""How long a worker waits for its store: for ever, until it is asked to stop or has failed."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from storage import StoreUnavailable
from worker.lane.status import Report

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

STOP_SECONDS = 18.0
"""From the request to stop until the worker gives up on its last commit. It promises to be gone in 20."""
TICK_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 5.0


class Patience:
    """`stop` and `fail` take no lock, so that a signal handler may call them."""

    def __init__(self, report: Report) -> None:
        self.failure: BaseException | None = None
        self._report = report
        self._deadline = math.inf
        self._last_error = -math.inf
        self._pause = TICK_SECONDS

    def stop(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + STOP_SECONDS)

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.stop()

    @property
    def is_stopping(self) -> bool:
        return self._deadline < math.inf

    @property
    def is_spent(self) -> bool:
        return time.monotonic() > self._deadline

    def seconds_since_error(self) -> float:
        return time.monotonic() - self._last_error

    def once(self, step: Callable[[], _Result | None]) -> _Result | None:
        """None, after a pause, if the store fails."""
        try:
            return self._attempt(step)
        except StoreUnavailable:
            return None

    def until_done(self, step: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return self._attempt(step)
            except StoreUnavailable:
                if self.is_spent:
                    raise

    def _attempt(self, step: Callable[[], _Result]) -> _Result:
        try:
            result = step()
        except StoreUnavailable as error:
            self._note_failure(error)
            raise
        # Not every step reaches the store, but one that failed is always the next to be repeated.
        if self._report.status.store_error:
            self._report.update(store_error=None)
            log.info("the store works again")
            self._pause = TICK_SECONDS
        return result

    def _note_failure(self, error: StoreUnavailable) -> None:
        status = self._report.status
        if status.store_error is None:
            log.warning(f"{error}. Trying again")
        self._report.update(store_error=str(error), upload_errors=status.upload_errors + 1)
        self._last_error = time.monotonic()
        time.sleep(TICK_SECONDS)
        while not self.is_stopping and self.seconds_since_error() < self._pause:
            time.sleep(TICK_SECONDS)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
