"""The fields of `katafleet inspect` that need no net: board, score, legal moves and input features."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import PLANES
from katafleet.worker.go.coordinates import EMPTY, PASS, SIDE
from katafleet.worker.go.position import Position
from katafleet.worker.inspection.queries import Query

_LETTERS = ".BW"


def describe(position: Position, query: Query) -> dict[str, Any]:
    """Return a position's JSON fields. Grids cover the real board, row by row from the top left."""
    count = position.count()
    report: dict[str, Any] = {
        "toMove": _LETTERS[position.to_move],
        "board": _to_letters(position.board()),
        "encorePhase": position.encore_phase,
        "finished": position.finished,
        "noResult": position.no_result,
        "passAlive": _to_letters(count.pass_alive),
    }
    if position.no_result:
        return report
    report |= {"score": count.white_score, "ownership": _to_letters(count.ownership)}
    if position.finished:
        return report | {
            "winner": "draw" if count.winner == EMPTY else _LETTERS[count.winner],
            "fullArea": _to_letters(count.full_area),
            "scoring": count.white_scoring.ravel().tolist(),
        }
    legal = position.legal_mask()[:PASS].reshape(SIDE, SIDE)[: position.height, : position.width]
    planes, global_features = position.features(
        SIDE, query.draw_equivalent_wins_for_white, query.playout_doubling_advantage
    )
    bits = planes >> np.arange(PLANES)[:, None] & 1  # [PLANES, SIDE * SIDE]
    return report | {
        "legal": _to_letters(legal.view(np.uint8), "01") + "1",
        "global": global_features.tolist(),
        "spatial": base64.b64encode(np.packbits(bits, axis=1).tobytes()).decode(),
    }


def _to_letters(grid: NDArray[np.uint8], letters: str = _LETTERS) -> str:
    return "".join(letters[value] for value in grid.ravel().tolist())
