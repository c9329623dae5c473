"""What goes into an engine and what comes out of it."""

from dataclasses import dataclass

from katafleet.worker.data.encoding import EncodedGame


@dataclass(frozen=True)
class Ticket:
    """The right to play one game."""

    number: int
    """The game's number, unique within its job. In a match, it decides which bots play."""
    seed: int
    """128 bits that fix the game's RNGs and its hash in the rows."""
    saved: bytes | None = None
    """The game so far, from `Checkpoint.live`, if it was started before."""


@dataclass(frozen=True)
class Checkpoint:
    """An engine's games at one instant, by ticket number. No number is in both."""

    finished: dict[int, EncodedGame]
    """The games that ended since the last checkpoint."""
    live: dict[int, bytes]
    """The saves of the games that are still in play."""
