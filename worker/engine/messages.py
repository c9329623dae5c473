"""What passes between an engine and the loops that run its games. A loop may be in another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from katafleet.configs import Config
from katafleet.storage.records.origins import Stint
from katafleet.worker.counters import BoardView
from katafleet.worker.data.encoding import EncodedGame
from katafleet.worker.dispatch.links import Route
from katafleet.worker.engine.tickets import Ticket
from katafleet.worker.games.record import Fork
from katafleet.worker.games.start_positions import StartPositions
from katafleet.worker.search.forest import NetTraits


@dataclass(frozen=True)
class LoopSetup:
    """What a loop needs to make games."""

    config: Config
    starts: StartPositions | None
    pairing_seed: int
    match_bots: Sequence[tuple[Route, NetTraits]]
    """Each bot's net. In selfplay it is empty, and nets come by `UseNet`."""


@dataclass(frozen=True)
class UseNet:
    """Play new games with this net, and record them under this stint. It may repeat the net with a new stint."""

    route: Route
    traits: Sequence[NetTraits]
    """By config revision, as in `LoadedNet`."""
    stint: Stint


@dataclass(frozen=True)
class Begin:
    """Start or resume a ticket's game at a free index of the forest."""

    index: int
    ticket: Ticket
    fork: Fork | None


@dataclass(frozen=True)
class Ended:
    """A game is over, and its index is free."""

    index: int
    game: EncodedGame
    forks: Sequence[Fork]


@dataclass(frozen=True)
class NetReleased:
    """No game uses the net with this first queue any more, and none will."""

    queue: int


@dataclass(frozen=True)
class SaveRefused:
    """A saved game cannot be resumed, and has been started again."""

    ticket: int
    reason: str


Command = UseNet | Begin
Event = Ended | NetReleased | SaveRefused


class LoopTotals(NamedTuple):
    """A loop's totals since it started, except that `games_in_set_up` is a current value."""

    moves: int = 0
    rows_earned: float = 0.0
    cpu_seconds: float = 0.0
    games_in_set_up: int = 0


class Loops(Protocol):
    """One `GameLoop`, or the `GameProcesses` that each run one. Any thread may call the last three methods."""

    def obey(self, command: Command) -> None: ...

    def play_round(self) -> None:
        """Let the games play for a moment, which ends early if there is an event."""

    def totals(self) -> LoopTotals: ...

    def boards(self, count: int) -> list[BoardView]:
        """Return views of up to `count` live games, among the oldest."""

    def saves(self) -> dict[int, bytes]:
        """Return the saves of the live games by ticket number. A game with no state beyond its seed has none."""
