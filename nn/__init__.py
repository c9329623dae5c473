"""KataGo's nets: their files, and an evaluator over three back ends, each of which is imported only when opened."""

import os

from katafleet.nn.backend import ProgramCache
from katafleet.nn.choice import BACKENDS, BackendChoice, check_backend_name, choose_backend
from katafleet.nn.evaluator import Evaluator, NonFiniteError, Sample, Slot, open_evaluator
from katafleet.nn.model.description import Net, Scales
from katafleet.nn.model.random_nets import ARCHITECTURES, DEFAULT_ARCHITECTURE, random_net
from katafleet.nn.model.reader import check_net_size, parse_net, read_net
from katafleet.nn.model.writer import net_bytes, write_net
from katafleet.nn.self_check import SelfCheckError

# ONNX Runtime sends telemetry unless this is set before it is imported. None of the imports above loads it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "ARCHITECTURES",
    "BACKENDS",
    "DEFAULT_ARCHITECTURE",
    "BackendChoice",
    "Evaluator",
    "Net",
    "NonFiniteError",
    "ProgramCache",
    "Sample",
    "Scales",
    "SelfCheckError",
    "Slot",
    "check_backend_name",
    "check_net_size",
    "choose_backend",
    "net_bytes",
    "open_evaluator",
    "parse_net",
    "random_net",
    "read_net",
    "write_net",
]
