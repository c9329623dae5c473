"""The arrays that pass between the engine and a net.

B is the number of rows, L the side of the frame and A = L * L. A board sits at the frame's top left, and point (x, y)
has index `y * L + x`. Everything is from the viewpoint of the player to move.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PLANES = 22
GLOBALS = 19
SYMMETRIES = 8

# Columns of `Outputs.values`, as the net gives them: before softmax, softplus and the header's multipliers.
# The last three are zero where an old net has none.
WIN, LOSS, NO_RESULT, SCORE_MEAN, SCORE_STDEV, LEAD, VARIANCE_TIME, WINLOSS_ERROR, SCORE_ERROR = range(9)
VALUES = 9


@dataclass(frozen=True)
class Inputs:
    """A batch of positions, as a net reads them."""

    planes: NDArray[np.int32]
    """[B, A]. Bit i of a point is V7 plane i."""
    global_features: NDArray[np.float32]
    """[B, GLOBALS]"""
    symmetry: NDArray[np.int32]
    """[B]. KataGo's number of the symmetry to apply to the frame. The inverse is applied to the net's outputs."""

    def rows(self, numbers: NDArray[np.int64]) -> "Inputs":
        """Return a copy of the rows with these indices."""
        return Inputs(self.planes[numbers], self.global_features[numbers], self.symmetry[numbers])


@dataclass(frozen=True)
class Outputs:
    """A net's raw outputs for a batch of positions."""

    policy: NDArray[np.float32]
    """[B, A + 1]. Logits of the main policy, pass last. Off the board they are finite and mean nothing.

    From an optimistic evaluator it is [B, 2 (A + 1)]: the optimistic policy's logits follow, in the same order.
    """
    values: NDArray[np.float32]
    """[B, VALUES]"""
    ownership: NDArray[np.float32]
    """[B, A], before tanh."""
