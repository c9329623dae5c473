import pytest

from katafleet.common import clock
from tests.fake_clock import FakeClock
from tests.storage.data.lab import Lab


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A store with one selfplay job, on a clock that only moves when a test sleeps."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    with clock.use(FakeClock()):
        yield Lab(tmp_path / "store")
