"""KataGo's eight symmetries of the frame: bit 0 flips y, bit 1 flips x, and then bit 2 transposes."""

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import SYMMETRIES


def symmetry_tables(frame: int, outer_frame: int | None = None) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return gather indices that apply each symmetry (`turn`) and its inverse (`turn_back`).

    The net sees `planes[turn[symmetry]]`, and the engine gets `net_output[turn_back[symmetry]]`. If the engine's arrays
    have a larger `outer_frame`, then `turn` [SYMMETRIES, A] also crops them to their top left, and `turn_back`
    [SYMMETRIES, outer A] repeats the net's first point outside that part.
    """
    outer_frame = outer_frame or frame
    turn = np.empty((SYMMETRIES, frame**2), np.int32)
    turn_back = np.zeros((SYMMETRIES, outer_frame**2), np.int32)
    for symmetry in range(SYMMETRIES):
        points = np.arange(outer_frame**2).reshape(outer_frame, outer_frame)[:frame, :frame]
        if symmetry & 1:
            points = points[::-1]
        if symmetry & 2:
            points = points[:, ::-1]
        turn[symmetry] = (points.T if symmetry & 4 else points).ravel()
        turn_back[symmetry, turn[symmetry]] = np.arange(frame**2)
    return turn, turn_back
