import pytest

from katafleet.storage import open_store
from tests.servers import minio, proxy, s3_url  # noqa: F401 (fixtures)


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path):
    return open_store(request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "s"), create=True)
