"""The format of a training row: its arrays, and every channel by name. The tables in docs/data.md come from this.

Everything is from the point of view of the player to move. Checking files needs this module, so it must not import
Numba.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 3
MAX_SIDE = 19
SCORE_MARGIN = 60
"""The score distribution extends this many points beyond the frame's area."""
SCORE_LIMIT = MAX_SIDE**2 + SCORE_MARGIN
KOMI_MARGIN = 20
"""Komi is clipped to the board's area plus this many points."""
KOMI_SCALE, SCORING_SCALE, Q_WIN_LOSS_SCALE, Q_SCORE_SCALE = 20, 120, 32_000, 60
MAX_Q_VISITS, MAX_TOP_TARGET = 32_000, 30_000
Q_RANGE = (
    (-Q_WIN_LOSS_SCALE, -SCORE_LIMIT * Q_SCORE_SCALE, 0),
    (Q_WIN_LOSS_SCALE, SCORE_LIMIT * Q_SCORE_SCALE, MAX_Q_VISITS),
)
"""The minimum and the maximum of the three Q-value channels."""
FUTURE_TURNS = (8, 32)
"""How many turns ahead the two `future_boards` are."""
HASH_PIECES = ((0, 22), (22, 22), (44, 20), (64, 22), (86, 22), (108, 20))
"""The first bit and the length of each piece of a game's hash. A float32 holds each piece exactly."""

PLANES, INPUTS, POLICIES = "binaryInputNCHWPacked", "globalInputNC", "policyTargetsNCMove"
TARGETS, SCORES, MAPS, Q_VALUES = "globalTargetsNC", "scoreDistrN", "valueTargetsNCHW", "qValueTargetsNCMove"

Layout = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]
"""The dtype and shape of each array, by name."""
Range = tuple[float, float, float]
"""A channel's minimum, its maximum, and the step between allowed values (0 if any value is allowed)."""

_ANY, _SIZE, _COUNT = (-math.inf, math.inf, 0), (0, math.inf, 0), (0, math.inf, 1)
_ZERO, _FLAG, _SHARE, _POINTS = (0, 0, 1), (0, 1, 1), (0, 1, 0), (-SCORE_LIMIT, SCORE_LIMIT, 0)
_ENTROPY, _ADVANTAGE = (0, math.log(MAX_SIDE**2 + 1) + 0.01, 0), (-math.log2(10), math.log2(10), 0)
_VALUES = (_SHARE, _SHARE, _SHARE, _POINTS)


class Channel(NamedTuple):
    """One channel of an array, or a group of `width` related channels.

    In the two float arrays, `ranges` has the allowed range of each channel.
    """

    array: str
    first: int
    width: int
    meaning: str
    ranges: tuple[Range, ...]

    @property
    def at(self) -> int | slice:
        """The index along the array's second axis."""
        return self.first if self.width == 1 else slice(self.first, self.first + self.width)


def _declare(array: str, *entries: tuple[Any, ...]) -> dict[str, Channel]:
    """Build an array's channels from (first, width, name, meaning, *ranges). The ranges repeat over the width."""
    return {
        name: Channel(array, first, width, meaning, tuple(ranges * width)[:width])
        for first, width, name, meaning, *ranges in entries
    }


CHANNELS = _declare(
    PLANES,
    (0, 1, "on_board", "The board"),
    (1, 2, "stones", "The mover's stones, then the opponent's"),
    (3, 3, "liberties", "Stones with one, two and three liberties"),
    (6, 1, "ko_ban", "Points that a ko rule bans"),
    (7, 1, "ko_block", "In the encore, stones that cannot be taken before a pass for their ko"),
    (8, 1, "unused_plane", "0"),
    (9, 5, "recent_moves", "The last five moves, latest first"),
    (14, 3, "laddered", "Stones that a ladder catches: now, one move ago and two moves ago"),
    (17, 1, "ladder_attack", "Moves that start such a ladder"),
    (18, 2, "area", "The mover's area and the opponent's, in a phase that counts it"),
    (20, 2, "second_encore_stones", "The mover's stones and the opponent's as that phase began"),
)
CHANNELS |= _declare(
    INPUTS,
    (0, 5, "recent_passes", "Which of the last five moves were passes", _FLAG),
    (5, 1, "scaled_komi", f"`komi` / {KOMI_SCALE}, clipped {KOMI_MARGIN} points beyond the board's area", _ANY),
    (6, 1, "superko", "Whether there is a superko rule", _FLAG),
    (7, 1, "superko_kind", "0.5 for positional or Spight, -0.5 for situational", _ANY),
    (8, 1, "suicide", "Whether suicide of several stones is legal", _FLAG),
    (9, 1, "territory_scoring", "Whether the rules count territory", _FLAG),
    (10, 2, "tax", "Whether there is a tax in seki; on all groups", _FLAG),
    (12, 2, "encore", "Whether this is an encore; the second", _FLAG),
    (14, 1, "pass_ends_phase", "Whether a pass would end the phase", _FLAG),
    (15, 2, "advantage", "Whether playouts are uneven; half the mover's doublings of them", _FLAG, _ADVANTAGE),
    (17, 1, "button", "Whether the button is still to be had", _FLAG),
    (18, 1, "komi_parity", "A triangle wave that rises through 0 at each komi that allows a draw", _ANY),
)
CHANNELS |= _declare(
    POLICIES,
    (0, 1, "policy", "Visits after pruning"),
    (1, 1, "next_policy", "The same for the next turn"),
)
CHANNELS |= _declare(
    TARGETS,
    (0, 4, "result", "The game's win, loss, no result and score", *_VALUES),
    (4, 12, "blended_values", "The same four, blended from later searches over three horizons", *_VALUES),
    (16, 4, "search_values", "The same four from this search. A side position has them in 0-15 too", *_VALUES),
    (20, 1, "final_score", "The final score", _ANY),
    (21, 1, "lead", "The points by which komi is from fair", _POINTS),
    (22, 1, "variance_time", "How far off the swings in the win rate are", _SIZE),
    (23, 1, "unused_target", "0", _ZERO),
    (24, 1, "blend_discount", "1 minus the weight of the blended values. Written as 0", _SHARE),
    (25, 1, "row_weight", "The weight of the whole row: 1, or the `trainingWeight` of its game's position", _SIZE),
    (26, 1, "policy_weight", "The weight of `policy`", _FLAG),
    (27, 1, "ownership_weight", "The weight of `ownership`, `uncounted_area` and the final score", _SHARE),
    (28, 1, "next_policy_weight", "The weight of `next_policy`", _FLAG),
    (29, 1, "lead_weight", "The weight of `lead`", _SHARE),
    (30, 3, "search_statistics", "Policy surprise, policy entropy, search entropy", _SIZE, _ENTROPY, _ENTROPY),
    (
        33,
        1,
        "future_weight",
        "The weight of `future_boards`: 0 for a side position, or a reanalysis with no outcome targets",
        _FLAG,
    ),
    (34, 1, "scoring_weight", "The weight of `scoring`", _SHARE),
    (35, 1, "value_discount", "1 minus the weight of `result`. Written as 0", _SHARE),
    (36, 5, "history_mask", "Which of the last five moves the trainer shows, drawn at random", _FLAG),
    (41, 6, "game_hash", "In pieces of 22, 22, 20, 22, 22 and 20 bits", *((0, 2**n - 1, 1) for _, n in HASH_PIECES)),
    (47, 1, "komi", "Komi with all adjustments", _ANY),
    (48, 1, "counts_area", "Whether the phase counts area", _FLAG),
    (49, 1, "net_changed", "Whether the net changed in this game", _FLAG),
    (50, 1, "nets_behind", "How many nets behind the game's last this search was", _COUNT),
    (51, 1, "turn", "Moves since the first board", _COUNT),
    (52, 1, "hit_move_limit", "Whether the game was cut short", _FLAG),
    (53, 1, "first_searched_turn", "The length of the opening", _COUNT),
    (54, 1, "extra_black_stones", "Handicap stones", _COUNT),
    (
        55,
        1,
        "kind",
        "0 normal, 1 cleanup, 2 fork, 3 handicap, 4 start position, 5 hint, 6 hint fork, 7 asymmetric",
        (0, 7, 1),
    ),
    (56, 1, "initial_turn_number", "The turn number of the first board", _COUNT),
    (57, 3, "net_statistics", "The raw net's win minus loss, score and policy entropy", (-1, 1, 0), _ANY, _ENTROPY),
    (60, 1, "visits", "The search's visits", (1, math.inf, 1)),
    (61, 1, "bonus_to_come", "Points still to come from off the board", (-math.inf, math.inf, 0.5)),
    (62, 1, "finished", "Whether the game was finished and this row is on its main line", _FLAG),
    (63, 1, "format", str(FORMAT_VERSION), (FORMAT_VERSION, FORMAT_VERSION, 1)),
    (64, 1, "reanalysed", "Whether the turn was searched again after the game", _FLAG),
    (65, 3, "before_reanalysis", "The first search's two surprises and visits", _SIZE, _SIZE, _COUNT),
    (68, 1, "pass_alive_under_suicide", "Whether pass-alive areas were found as if suicide were legal", _FLAG),
    (69, 1, "no_territory_beside_atari", "Whether `excludeTerritoryAdjacentToAtari` was on", _FLAG),
    (70, 10, "spare_targets", "0", _ZERO),
)
CHANNELS |= _declare(
    MAPS,
    (0, 1, "ownership", "Who owns each point at the end"),
    (1, 1, "uncounted_area", "Area that the rules did not count"),
    (2, 2, "future_boards", "The board {} and {} turns on".format(*FUTURE_TURNS)),
    (4, 1, "scoring", f"Points after tax x {SCORING_SCALE}"),
)
CHANNELS |= _declare(
    Q_VALUES,
    (0, 1, "q_win_loss", f"Win minus loss x {Q_WIN_LOSS_SCALE:,}"),
    (1, 1, "q_score", f"Score x {Q_SCORE_SCALE}"),
    (2, 1, "q_visits", "Visits"),
)
WIDTHS = {channel.array: channel.first + channel.width for channel in CHANNELS.values()}
"""The number of channels in each array."""


def first_channels(*names: str) -> list[int]:
    """Return the index of the first channel of each named group."""
    return [CHANNELS[name].first for name in names]


def row_layout(rows: int, board_len: int) -> Layout:
    """Return the dtypes and shapes of the seven arrays in a training file."""
    area = board_len**2
    return {
        PLANES: (np.dtype(np.uint8), (rows, WIDTHS[PLANES], (area + 7) // 8)),
        INPUTS: (np.dtype(np.float32), (rows, WIDTHS[INPUTS])),
        POLICIES: (np.dtype(np.int16), (rows, WIDTHS[POLICIES], area + 1)),
        TARGETS: (np.dtype(np.float32), (rows, WIDTHS[TARGETS])),
        SCORES: (np.dtype(np.int8), (rows, 2 * (area + SCORE_MARGIN))),
        MAPS: (np.dtype(np.int8), (rows, WIDTHS[MAPS], board_len, board_len)),
        Q_VALUES: (np.dtype(np.int16), (rows, WIDTHS[Q_VALUES], area + 1)),
    }


def by_name(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return a writable view of each channel of these arrays, by the channel's name."""
    return {name: arrays[c.array][:, c.at] for name, c in CHANNELS.items() if c.array in arrays}
