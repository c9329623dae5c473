"""KataGo's eight symmetries of the frame: bit 0 flips y, bit 1 flips x, and then bit 2 transposes."""

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import SYMMETRIES


def symmetry_tables(frame: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return gather indices [SYMMETRIES, A] that apply each symmetry (`turn`) and its inverse (`turn_back`).

    The net sees `planes[turn[symmetry]]`, and the engine gets `net_output[turn_back[symmetry]]`.
    """
    turn = np.empty((SYMMETRIES, frame * frame), np.int32)
    for symmetry in range(SYMMETRIES):
        points = np.arange(frame * frame).reshape(frame, frame)
        if symmetry & 1:
            points = points[::-1]
        if symmetry & 2:
            points = points[:, ::-1]
        turn[symmetry] = (points.T if symmetry & 4 else points).ravel()
    return turn, np.argsort(turn, axis=1).astype(np.int32)
