"""The result of scoring a board."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.coordinates import BLACK, EMPTY, WHITE

_EYES = 2


@dataclass(frozen=True)
class Count:
    """A scored board. Every grid is [height, width], and the integer grids hold colours."""

    white_score: float
    """White's points minus Black's, with komi, button and tax, and without the adjustment for draws."""
    ownership: NDArray[np.uint8]
    """The points that score under the game's rules."""
    full_area: NDArray[np.uint8]
    """The points that would score under area rules with no tax."""
    pass_alive: NDArray[np.uint8]
    """The pass-alive stones and territory."""
    seki: NDArray[np.bool_]
    """The part of `full_area` that does not live independently."""
    white_scoring: NDArray[np.float32]
    """What each point is worth to White, from -1 to 1."""

    @property
    def winner(self) -> int:
        """BLACK or WHITE, or EMPTY for a draw."""
        return WHITE if self.white_score > 0 else BLACK if self.white_score < 0 else EMPTY


def white_point_values(board: NDArray[np.uint8], ownership: NDArray[np.uint8], group_tax: bool) -> NDArray[np.float32]:
    """Return 1 for White's points and -1 for Black's. A group's tax is spread evenly over its territory."""
    values: NDArray[np.float32] = (ownership == WHITE).astype(np.float32) - (ownership == BLACK)
    if group_tax:
        for group in _groups(ownership):
            territory = [point for point in group if board[point] != ownership[point]]
            size = len(territory)
            for point in territory:
                values[point] = values[point] * (size - _EYES) / size if size > _EYES else 0
    return values


def _groups(ownership: NDArray[np.uint8]) -> Iterator[list[tuple[int, int]]]:
    """Yield the (y, x) points of each connected area that has one owner."""
    unvisited = {(y, x): owner for y, row in enumerate(ownership.tolist()) for x, owner in enumerate(row) if owner}
    while unvisited:
        origin, owner = unvisited.popitem()
        group = [origin]
        for y, x in group:
            for neighbor in ((y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)):
                if unvisited.get(neighbor) == owner:
                    del unvisited[neighbor]
                    group.append(neighbor)
        yield group
