import threading
from types import SimpleNamespace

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
