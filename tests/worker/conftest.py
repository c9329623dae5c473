import time

import pytest

from katafleet.worker.engine.game_loop import GameLoop


class Hold:
    """Freezes engines at a chosen point of play, so that their games cannot end before a test has acted on them."""

    def __init__(self):
        self.release()

    def at(self, *, moves=0, games=0):
        """Freeze each engine once it has made this many moves and has this many live games. It can still be stopped."""
        self.applies = lambda loop: loop.totals().moves >= moves and len(loop._running) >= games

    def release(self):
        self.applies = lambda loop: False


@pytest.fixture
def hold(monkeypatch):
    hold, play_round = Hold(), GameLoop.play_round
    monkeypatch.setattr(GameLoop, "play_round", lambda it: time.sleep(0.002) if hold.applies(it) else play_round(it))
    return hold
