"""Rows of KataGo 1.16 and older, which its shuffler still accepts. They have fewer targets, and may lack Q values."""

from collections.abc import Mapping

import numpy as np

from katafleet.worker import channels as c
from katafleet.worker.data.row_faults import Array

OLDER_TARGETS = 64
_LAST_OLDER_FORMAT = 2


def older_layout(rows: int, board_len: int, *, has_q_values: bool) -> c.Layout:
    layout = c.row_layout(rows, board_len)
    layout[c.TARGETS] = layout[c.TARGETS][0], (rows, OLDER_TARGETS)
    return {name: kind for name, kind in layout.items() if has_q_values or name != c.Q_VALUES}


def in_current_format(arrays: Mapping[str, Array]) -> Mapping[str, Array] | None:
    """Pad older rows with zeros to the current format. Current rows are returned unchanged.

    Returns None for formats 0 and 1, in which several channels have other meanings.
    """
    targets, at = arrays[c.TARGETS], c.CHANNELS["format"].first
    if targets.shape[1] != OLDER_TARGETS:
        return arrays
    if np.isin(targets[:, at], range(_LAST_OLDER_FORMAT)).all():
        return None
    layout = c.row_layout(len(targets), arrays[c.MAPS].shape[-1])
    current = {name: np.zeros(layout[name][1], layout[name][0]) for name in (c.TARGETS, c.Q_VALUES)}
    current[c.TARGETS][:, :OLDER_TARGETS] = targets
    current[c.TARGETS][:, at] += c.FORMAT_VERSION - _LAST_OLDER_FORMAT
    return {**current, **{name: array for name, array in arrays.items() if name != c.TARGETS}}
