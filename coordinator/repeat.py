"""Runs slow periodic work, such as store requests, on background threads so that the coordinator never blocks."""

import logging
from collections.abc import Callable

from katafleet.common import clock
from katafleet.common.errors import KatafleetError

log = logging.getLogger(__name__)


class Repeater:
    """Calls `step` repeatedly on a thread of its own.

    `step` returns the seconds to wait before the next call. If it raises, `problem` is set and it is called again after
    `retry` seconds. It returns None if it made no attempt, which leaves `problem` unchanged.
    """

    def __init__(self, what: str, step: Callable[[], float | None], retry: float = 1.0) -> None:
        self._what, self._step, self._retry = what, step, retry
        self.problem = ""
        """The error message of the last attempt, or empty if it succeeded."""
        self._timer = clock.repeat(what, self._call)

    def wake(self) -> None:
        self._timer.wake()

    def close(self, wait: float = 0.0) -> None:
        self._timer.close(wait)

    def _call(self) -> float:
        try:
            wait = self._step()
            pause, problem = (self._retry, self.problem) if wait is None else (wait, "")
        except Exception as error:
            pause, problem = self._retry, str(error) or type(error).__name__
            if not self.problem:
                log.warning("cannot %s: %s", self._what, problem, exc_info=not isinstance(error, KatafleetError))
        if self.problem and not problem:
            log.info("able to %s again", self._what)
        self.problem = problem
        return pause
