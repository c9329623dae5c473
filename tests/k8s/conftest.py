import pytest

from tests.k8s.manifests import OVERLAYS, build


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Each overlay's objects."""
    return {overlay: build(overlay, tmp_path_factory.mktemp(overlay)) for overlay in OVERLAYS}


@pytest.fixture(params=OVERLAYS)
def objects(request, built):
    return built[request.param]
