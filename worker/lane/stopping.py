"""The time limits for stopping a worker. All are counted from the request to stop, and follow from the first."""

import math

from katafleet.common import clock

PROMISED_SECONDS = 20.0
"""The promised time within which the games are saved and the worker has ended."""
GIVE_UP_SECONDS = PROMISED_SECONDS - 2
"""When the worker gives up on its last commit, which leaves it time to report that."""
PROCESS_SECONDS = PROMISED_SECONDS + 5
"""When the worker's process exits even if the worker has not ended."""
KILL_SECONDS = PROMISED_SECONDS + 10
"""When the coordinator kills the worker."""


class StopDeadline:
    """Tracks whether a worker is stopping, why, and whether its time is up. Lock-free, so safe in a signal handler."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._deadline = math.inf

    def stop(self) -> None:
        self._deadline = min(self._deadline, clock.monotonic() + GIVE_UP_SECONDS)

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.stop()

    @property
    def is_stopping(self) -> bool:
        return self._deadline < math.inf

    @property
    def has_passed(self) -> bool:
        return clock.monotonic() > self._deadline
