"""The loop that joins games, search and evaluator on one device."""

from katafleet.worker.engine.counters import BoardView, Counters
from katafleet.worker.engine.engine import Engine
from katafleet.worker.engine.plan import EnginePlan, plan_engine
from katafleet.worker.engine.player import Player, load_player
from katafleet.worker.engine.tickets import Checkpoint, Finished, Ticket

__all__ = [
    "BoardView",
    "Checkpoint",
    "Counters",
    "Engine",
    "EnginePlan",
    "Finished",
    "Player",
    "Ticket",
    "load_player",
    "plan_engine",
]
