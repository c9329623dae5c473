"""Packs one search's result into compact bytes: a summary, then four targets for each of its C root moves."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.search.move_targets import fill_move_targets
from katafleet.worker.search.requests import SearchResult

_FIELDS = (  # name, type and count
    ("move", "h", 1),
    ("side_move", "h", 1),  # NO_MOVE, or the move that leads on to a side position
    ("visits", "I", 1),
    ("weight", "f", 1),
    ("white_values", "f", 4),  # win, loss, no result, score
    ("white_root_net_values", "f", 3),  # win, loss, no result, as the search's root had them from the net
    ("search_statistics", "f", 3),  # policy surprise, policy entropy, search entropy
    ("white_net_statistics", "f", 3),  # win minus loss, score, policy entropy, from one plain evaluation
)
SUMMARY = np.dtype([(name, f"<{kind}", (count,) if count > 1 else ()) for name, kind, count in _FIELDS])
_SUMMARY = struct.Struct("<" + "".join(kind * count for _, kind, count in _FIELDS))  # quicker than NumPy for one
_WHITE_WIN = [name for name, _, count in _FIELDS for _ in range(count)].index("white_values")

BYTES_PER_ROOT_MOVE = 10


def pack(result: SearchResult, *, weight: float, side_move: int, dither: float) -> bytes:
    """Pack a search's result. `dither` is uniform in [0, 1), and randomizes the rounding to fixed point."""
    assert result.view is not None
    values, net = result.values, result.net_values
    summary = _SUMMARY.pack(
        *(result.move, side_move, result.visits, weight),
        *(values.white_win, values.white_loss, values.no_result, values.white_score),
        *(net.white_win, net.white_loss, net.no_result),
        *(result.policy_surprise, result.policy_entropy, result.search_entropy),
        *result.view,
    )
    table = np.empty((5, len(result.moves)), "<i2")
    fill_move_targets(table, result.moves, dither)
    return summary + table.tobytes()


def summaries(searches: Sequence[bytes]) -> NDArray[np.void]:
    """Return the `SUMMARY` of each packed search."""
    return np.frombuffer(b"".join([search[: SUMMARY.itemsize] for search in searches]), SUMMARY)


def root_moves(search: bytes) -> NDArray[np.int16]:
    """Return a packed search's table of root moves, [5, C], as `fill_move_targets` wrote it."""
    return np.frombuffer(search, "<i2", offset=SUMMARY.itemsize).reshape(5, -1)


def move_and_side_move(search: bytes) -> tuple[int, int]:
    move, side_move = _SUMMARY.unpack_from(search)[:2]
    return move, side_move


def white_win_loss(search: bytes) -> float:
    win, loss = _SUMMARY.unpack_from(search)[_WHITE_WIN : _WHITE_WIN + 2]
    return float(win - loss)
