"""How long a worker has to stop. Each limit follows from the one promise."""

import math
import time

PROMISED_SECONDS = 20.0
"""From the request to stop until the games are saved and the worker is gone."""
GIVE_UP_SECONDS = PROMISED_SECONDS - 2
"""Until the worker gives up on its last commit, which leaves it time to say so."""
PROCESS_SECONDS = PROMISED_SECONDS + 5
"""Until the worker's process ends without it."""
KILL_SECONDS = PROMISED_SECONDS + 10
"""Until the coordinator kills it."""


class StopDeadline:
    """Whether a worker is stopping, why, and whether its time is up. It takes no lock, so a signal handler may stop."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._deadline = math.inf

    def stop(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + GIVE_UP_SECONDS)

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.stop()

    @property
    def is_stopping(self) -> bool:
        return self._deadline < math.inf

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._deadline
