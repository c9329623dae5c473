"""How games are set up, played, saved and weighted. The engine runs the searches that they request."""

from katafleet.worker.games.budget import max_search_visits
from katafleet.worker.games.finished import FinishedGame
from katafleet.worker.games.game import Game
from katafleet.worker.games.journal import BadSave
from katafleet.worker.games.maker import GameMaker
from katafleet.worker.games.match.finished import FinishedMatchGame
from katafleet.worker.games.match.game import MatchGame
from katafleet.worker.games.match.maker import MatchGameMaker

__all__ = [
    "BadSave",
    "FinishedGame",
    "FinishedMatchGame",
    "Game",
    "GameMaker",
    "MatchGame",
    "MatchGameMaker",
    "max_search_visits",
]
