import gc
import threading
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from katafleet.common.errors import KatafleetError
from katafleet.nn.torch_backend import gpu, graphs
from katafleet.nn.torch_backend.graphs import compile_all


def test_kernels_are_built_on_other_threads_and_only_then_loaded_one_by_one():
    calls = []

    def launch(name, fails_in=""):
        def record(kind):
            calls.append((kind, threading.current_thread() is threading.main_thread()))
            if kind == fails_in:
                raise RuntimeError(name)

        return SimpleNamespace(signature=name, fill_caches=lambda: record("build"), compile=lambda: record("load"))

    failures = compile_all([launch("a"), launch("a"), launch("b", fails_in="build"), launch("c", fails_in="load")])
    assert calls == [("build", False)] * 3 + [("load", True)] * 3
    assert list(failures) == ["c"]


@pytest.fixture
def freed(monkeypatch):
    """Replaces the device. For each graph that has been freed, lists whether the set-up lock was held."""
    freed = []

    class TorchGraph:
        def capture_begin(self, **_):
            pass

        capture_end = capture_begin

        def __del__(self):
            freed.append(gpu._setting_up.locked())

    def slots(spec, memories):
        captured = [graphs.capture([]) for _ in memories]
        if spec.too_large:
            raise torch.OutOfMemoryError
        return captured

    cuda = MagicMock(CUDAGraph=TorchGraph, stream=nullcontext)
    for module in (gpu, graphs):
        monkeypatch.setattr(module, "torch", SimpleNamespace(cuda=cuda, OutOfMemoryError=torch.OutOfMemoryError))
    for name in ("runtime", "_Memory", "_set_up_stream"):
        monkeypatch.setattr(gpu, name, MagicMock())
    monkeypatch.setattr(gpu, "_slots", slots)
    monkeypatch.setattr(gpu, "_idle_streams", [])
    monkeypatch.setattr(graphs, "_second_stream", MagicMock())
    return freed


def test_graphs_are_freed_only_while_no_other_thread_can_capture(freed):
    def open_net(too_large=False):
        return gpu.GpuBackend(SimpleNamespace(slots=2, buckets=(1,), too_large=too_large))

    playing = open_net()
    open_net().close()
    assert freed == [True] * 2

    closed = open_net()
    still_held = closed.slots
    closed.close()
    del still_held
    open_net()  # never closed
    with pytest.raises(KatafleetError, match="too little free memory"):
        open_net(too_large=True)
    gc.collect()
    open_net().close()
    assert freed == [True] * 10
    playing.close()
    assert freed == [True] * 12
