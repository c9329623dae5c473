"""How selfplay games are set up, played, saved and weighted. The searching itself is the engine's."""

from worker.games.budget import most_visits
from worker.games.finished import FinishedGame
from worker.games.game import Game
from worker.games.journal import BadSave
from worker.games.maker import GameMaker

__all__ = ["BadSave", "FinishedGame", "Game", "GameMaker", "most_visits"]
