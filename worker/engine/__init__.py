"""The loop that joins games, search and evaluator on one device."""

from worker.engine.counters import BoardView, Counters
from worker.engine.engine import Engine
from worker.engine.plan import EnginePlan, plan_engine
from worker.engine.player import Player, load_player
from worker.engine.tickets import Checkpoint, Finished, Ticket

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
