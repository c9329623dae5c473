"""A clock that moves only when a test sleeps on it."""

import os
import random
import secrets
from dataclasses import dataclass

import pytest

from katafleet.common import clock


@dataclass
class _Timer:
    owner: "FakeClock"
    function: object
    due: float
    is_running: bool = False

    def wake(self):
        self.due = min(self.due, self.owner.seconds + self.owner.tick)

    def close(self, wait=0.0):
        if self in self.owner.timers:
            self.owner.timers.remove(self)

    __eq__ = object.__eq__


class FakeClock(clock.Clock):
    """Whoever sleeps runs the timers that fall due meanwhile, in order, so background work needs no thread."""

    def __init__(self, start=1e9, tick=0.25):
        self.start, self.seconds, self.timers = start, 0.0, []
        self.tick = tick
        """No timer runs more often than this."""

    def now(self):
        return self.start + self.seconds

    def monotonic(self):
        return self.seconds

    def repeat(self, name, function):
        self.timers.append(timer := _Timer(self, function, self.seconds))
        return timer

    def sleep(self, seconds):
        end = self.seconds + seconds
        while due := [timer for timer in self.timers if timer.due <= end and not timer.is_running]:
            timer = min(due, key=lambda it: it.due)
            self.seconds, timer.due, timer.is_running = max(self.seconds, timer.due), float("inf"), True
            try:
                pause = timer.function()
            finally:
                timer.is_running = False
            timer.due = min(timer.due, self.seconds + max(pause, self.tick))
        self.seconds = max(self.seconds, end)

    def until(self, condition, limit=3600):
        """Lets time pass until `condition()` is true, and returns its value."""
        deadline = self.seconds + limit
        while not (value := condition()):
            assert self.seconds < deadline, f"it did not happen within {limit} s of the fake clock"
            self.sleep(1)
        return value


@pytest.fixture
def fake_clock(monkeypatch):
    """Random draws are seeded too, since they choose a job's games. `TEST_SEED` gives a test other draws."""
    seed = os.environ.get("TEST_SEED", "0")
    draws = random.Random(seed)
    monkeypatch.setattr(secrets, "randbits", draws.getrandbits)
    monkeypatch.setattr(secrets, "token_bytes", draws.randbytes)
    random.seed(seed)
    with clock.use(fake := FakeClock()):
        yield fake
