"""How games are set up, played, saved and weighted. The searching itself is the engine's."""

from worker.games.budget import most_visits
from worker.games.finished import FinishedGame
from worker.games.game import Game
from worker.games.journal import BadSave
from worker.games.maker import GameMaker
from worker.games.match.finished import FinishedMatchGame
from worker.games.match.game import MatchGame
from worker.games.match.maker import MatchGameMaker

__all__ = [
    "BadSave",
    "FinishedGame",
    "FinishedMatchGame",
    "Game",
    "GameMaker",
    "MatchGame",
    "MatchGameMaker",
    "most_visits",
]
