"""The CPU stands in for an AMD device. ONNX Runtime and torch work on it, and MIGraphX, which finds no GPU, fails."""

from dataclasses import replace

from katafleet.nn import BackendChoice
from katafleet.worker.lane import backend_picker


def offer(set_attribute, default, other):
    """Makes the picker choose between these two back ends, as in a process that has opened neither."""

    def choose_backend(name, config):
        first, second = (BackendChoice(it, "the default", "stand-in", False, config) for it in (default, other))
        return replace(first, other=second)

    set_attribute(backend_picker, "choose_backend", choose_backend)
    set_attribute(backend_picker, "_opened", None)
    set_attribute(backend_picker, "TRIAL_SECONDS", 0.05)
