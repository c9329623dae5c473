"""What an engine reports about itself."""

from dataclasses import dataclass, field

BOARDS_IN_STATUS = 4
"""How many live games a worker's status shows. An engine can give that many without waiting for its game processes."""


@dataclass(frozen=True)
class Counters:
    """An engine's totals since it started. `live_games` and `open_nets` are current values instead."""

    evals: int = 0
    """Positions evaluated by the net, not counting padding or cache hits."""
    cache_hits: int = 0
    visits: int = 0
    """Playouts made. The visits inherited from a reused tree are not counted again."""
    moves: int = 0
    games: int = 0
    rows: int = 0
    batches: int = 0
    bucket_evals: dict[int, int] = field(default_factory=dict)
    bucket_batches: dict[int, int] = field(default_factory=dict)
    device_seconds: float = 0.0
    host_seconds: float = 0.0
    """The engine threads' CPU time outside the net."""
    live_games: int = 0
    bad_saves: int = 0
    python_seconds: float = 0.0
    """The part of `host_seconds` that was spent on the threads that run the games' Python."""
    rows_earned: float = 0.0
    """The training weight of the searches so far, in rows. `rows` counts them only as their games end."""
    open_nets: int = 0
    seconds_at_games: float = 0.0
    """The time that a live game has spent, on average, with the games' Python or waiting for it."""
    seconds_at_search: float = 0.0
    """The same for the search threads. The rest of a game's time is spent waiting for the device."""

    @property
    def batch_rows(self) -> int:
        """The number of batch rows that the device ran, including padding."""
        return sum(bucket * batches for bucket, batches in self.bucket_batches.items())


@dataclass(frozen=True)
class BoardView:
    """A live game, for display."""

    ticket: int
    width: int
    height: int
    stones: str
    """B, W or a dot for each point, row by row from the top left."""
    moves: int
    komi: float
    rules: str
