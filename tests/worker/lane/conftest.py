import pytest

from katafleet.storage import open_store
from tests.servers import minio, proxy, s3_url  # noqa: F401 (fixtures)
from tests.worker.lane.driving import Running


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"), create=True)


@pytest.fixture
def start():
    """Starts workers on threads, and stops them when the test ends."""
    started = []

    def start_worker(store, job, **options):
        started.append(Running(store, job, **options))
        return started[-1]

    yield start_worker
    for running in started:
        running.close()
