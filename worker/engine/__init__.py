"""The loop that joins games, search and evaluator on one device."""

from katafleet.worker.engine.engine import Engine
from katafleet.worker.engine.loaded_net import LoadedNet, load_net
from katafleet.worker.engine.plan import EnginePlan, plan_engine
from katafleet.worker.engine.tickets import Checkpoint, Ticket

__all__ = [
    "Checkpoint",
    "Engine",
    "EnginePlan",
    "LoadedNet",
    "Ticket",
    "load_net",
    "plan_engine",
]
