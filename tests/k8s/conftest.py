import pytest

from tests.k8s.manifests import EVERY_COMPONENT, GPU_OVERLAYS, OVERLAYS, build


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Each overlay's objects."""
    return {overlay: build(overlay, tmp_path_factory.mktemp(overlay)) for overlay in OVERLAYS}


@pytest.fixture(scope="session")
def with_components(tmp_path_factory):
    """Each GPU overlay's objects, with every component turned on."""
    return {overlay: build(overlay, tmp_path_factory.mktemp(overlay), [EVERY_COMPONENT]) for overlay in GPU_OVERLAYS}


@pytest.fixture(params=OVERLAYS)
def objects(request, built):
    return built[request.param]
