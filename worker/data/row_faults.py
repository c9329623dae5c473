"""What is true of all rows that KataGo can write.

A false alarm would stop production, so each rule here is exact: none is a matter of likelihood.
Shapes: N rows, L the frame's side, A = L * L, and B = ceil(A / 8) for a plane packed as bits.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Faults = Iterator[tuple[str, Array]]
"""Each rule's complaint, with bool [N]: the rows that break it."""

FORMAT_VERSION = 3
SCORE_MARGIN = 60
"""Scores reach this far beyond the board's area."""
HASH_CHANNELS = slice(41, 47)
HASH_BITS = (22, 22, 20, 22, 22, 20)

_SCORE_CAP = 19 * 19 + SCORE_MARGIN
_KOMI_MARGIN = 20
_MOST_ENTROPY = math.log(19 * 19 + 1) + 0.01
_SLACK = 2e-3  # float32 holds a score of some hundred points to 3e-5

# (channels, lowest, highest, step between allowed values or 0)
_INPUT_RANGES = (
    ((0, 1, 2, 3, 4, 6, 8, 9, 10, 11, 12, 13, 14, 15, 17), 0, 1, 1),
    ((16,), -math.log2(100) / 2, math.log2(100) / 2, 0),
)
_TARGET_RANGES = (
    ((*(block + outcome for block in range(0, 20, 4) for outcome in range(3)), 24, 27, 29, 34, 35), 0, 1, 0),
    ((3, 7, 11, 15, 19, 21), -_SCORE_CAP, _SCORE_CAP, 0),
    ((22, 25, 30, 65, 66), 0, math.inf, 0),
    ((23, *range(69, 80)), 0, 0, 1),
    ((26, 28, 33, 36, 37, 38, 39, 40, 48, 49, 52, 62, 64, 68), 0, 1, 1),
    ((31, 32, 59), 0, _MOST_ENTROPY, 0),
    *(((HASH_CHANNELS.start + part,), 0, 2**bits - 1, 1) for part, bits in enumerate(HASH_BITS)),
    ((50, 51, 53, 54, 56, 67), 0, math.inf, 1),
    ((55,), 0, 7, 1),
    ((57,), -1, 1, 0),
    ((60,), 1, math.inf, 1),
    ((61,), -math.inf, math.inf, 0.5),
    ((63,), FORMAT_VERSION, FORMAT_VERSION, 1),
)


def _any(array: Array) -> Array:
    return np.asarray(array.any(axis=tuple(range(1, array.ndim))))


def _count(bits: Array) -> Array:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int32))


def _pack(flags: Array) -> Array:
    return np.packbits(flags, axis=-1)


def _differ(left: Array, right: Array | float) -> Array:
    return np.asarray(np.abs(left - right) > _SLACK)


def _out_of_range(name: str, values: Array, ranges: tuple[tuple[tuple[int, ...], float, float, float], ...]) -> Faults:
    for channels, lowest, highest, step in ranges:
        chosen = values[:, channels]
        bad = (chosen < lowest - _SLACK) | (chosen > highest + _SLACK)
        if step:
            bad |= chosen % step != 0
        for index in np.flatnonzero(bad.any(axis=0)):
            allowed = f"{lowest:g}" if lowest == highest else f"from {lowest:g} to {highest:g}"
            steps = f" in steps of {step:g}" if step and lowest != highest else ""
            yield f"{name} channel {channels[index]} is not {allowed}{steps}", bad[:, index]


class Rows:
    """Finite rows of the right shapes and types."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        count, _, self.side, _ = arrays["valueTargetsNCHW"].shape
        self.area = self.side**2
        self.planes = arrays["binaryInputNCHWPacked"]  # [N, 22, B]
        self.inputs = arrays["globalInputNC"].astype(np.float64)  # [N, 19]
        self.targets = arrays["globalTargetsNC"].astype(np.float64)  # [N, 80]
        self.policies = arrays["policyTargetsNCMove"]  # [N, 2, A + 1]
        self.score_shares = arrays["scoreDistrN"]  # [N, 2A + 120]
        self.maps = arrays["valueTargetsNCHW"].reshape(count, 5, self.area)
        self.q_values = arrays["qValueTargetsNCMove"]  # [N, 3, A + 1]

        self.board, self.own, self.other, self.in_atari = (self.planes[:, plane] for plane in range(4))
        self.stones = self.own | self.other
        self.empty = self.board & ~self.stones
        self.board_grid = self._grid(self.board)
        self.width, self.height = self.board_grid[:, 0].sum(axis=1), self.board_grid[:, :, 0].sum(axis=1)
        self.in_encore, self.in_second_encore = self.inputs[:, 12] > 0, self.inputs[:, 13] > 0
        self.counts_area = (self.inputs[:, 9] == 0) | self.in_second_encore
        self.is_scored = self.targets[:, 27] > 0
        self.is_main_line = self.targets[:, 33] > 0

    def faults(self) -> Faults:
        yield from _out_of_range("globalInputNC", self.inputs, _INPUT_RANGES)
        yield from _out_of_range("globalTargetsNC", self.targets, _TARGET_RANGES)
        yield from self._plane_faults()
        yield from self._liberty_faults()
        yield from self._rule_faults()
        yield from self._move_faults()
        yield from self._value_faults()
        yield from self._score_faults()
        yield from self._map_faults()

    def game_columns(self) -> tuple[Array, ...]:
        """The little of each row that `game_faults` needs, in the order of its arguments."""
        inputs, targets = self.inputs, self.targets
        set_up = np.column_stack([self.width, self.height, inputs[:, 6:12], targets[:, [49, 52, 53, 54, 55, 56]]])
        turn = targets[:, 51]
        first_mover_score = targets[:, 20] * (1 - 2 * (turn % 2))
        columns = (targets[:, HASH_CHANNELS], set_up, np.where(self.is_main_line, turn, -1), first_mover_score)
        return tuple(column.astype(np.float32) for column in columns)

    def _grid(self, bits: Array) -> Array:
        """Packed [N, B] to uint8 [N, L, L]."""
        return np.unpackbits(bits, axis=-1, count=self.area).reshape(-1, self.side, self.side)

    def _neighbours_in(self, bits: Array) -> Array:
        """uint8 [N, L, L]: how many of each point's four neighbours are set in `bits`."""
        grid = self._grid(bits)
        count = np.zeros_like(grid)
        count[:, 1:] += grid[:, :-1]
        count[:, :-1] += grid[:, 1:]
        count[:, :, 1:] += grid[:, :, :-1]
        count[:, :, :-1] += grid[:, :, 1:]
        return count

    def _beside(self, bits: Array) -> Array:
        """Packed [N, B]: the points that have a neighbour in `bits`."""
        return _pack(self._neighbours_in(bits).reshape(-1, self.area))

    def _plane_faults(self) -> Faults:
        planes, line = self.planes, np.arange(self.side)
        rectangle = (line[:, None] < self.height[:, None, None]) & (line < self.width[:, None, None])
        misshapen = _any(_pack(rectangle.reshape(-1, self.area)) != self.board)
        yield "the board is not a rectangle at the top left", misshapen | (np.minimum(self.width, self.height) < 2)
        yield "an input plane is set off the board", _any(planes & ~self.board[:, None])
        yield "the unused input plane 8 is set", _any(planes[:, 8])
        for first, second in ((1, 2), (3, 4), (3, 5), (4, 5), (18, 19), (20, 21)):
            yield f"input planes {first} and {second} overlap", _any(planes[:, first] & planes[:, second])
        yield "a ko ban or ladder move lies on a stone", _any((planes[:, 6] | planes[:, 17]) & self.stones)
        yield "a liberty count or ko block lies on no stone", _any(planes[:, [3, 4, 5, 7]] & ~self.stones[:, None])
        yield "a stone in a ladder has over 2 liberties", _any(planes[:, 14] & ~(self.in_atari | planes[:, 4]))
        yield "a ko block is set outside the encore", _any(planes[:, 7]) & ~self.in_encore
        yield "area planes are set while territory is counted", _any(planes[:, 18:20]) & ~self.counts_area
        yield "second encore planes are set before it", _any(planes[:, 20:22]) & ~self.in_second_encore
        past_moves = _count(planes[:, 9:14]) + self.inputs[:, :5]  # [N, 5]
        yield "the move history has a gap or two moves in a turn", _any(np.diff(past_moves, prepend=1) > 0)
        # The last move may be gone by suicide, but only the encore's pass-for-ko can be made on the mover's stone.
        yield "the opponent's last move holds the mover's stone", _any(planes[:, 9] & self.own) & ~self.in_encore

    def _liberty_faults(self) -> Faults:
        one, two, three = (self._grid(self.planes[:, plane]) for plane in (3, 4, 5))
        liberties = one + 2 * two + 3 * three  # 0 stands for more than 3
        colours = self._grid(self.own) + 2 * self._grid(self.other)
        bad = _any((liberties > 0) & (liberties < self._neighbours_in(self.empty)))
        for these, counts in ((colours, liberties), (colours.swapaxes(1, 2), liberties.swapaxes(1, 2))):
            bad |= _any((these[:, 1:] == these[:, :-1]) & (counts[:, 1:] != counts[:, :-1]))
        yield "the liberty planes do not fit the stones", bad

    def _rule_faults(self) -> Faults:
        inputs, targets = self.inputs, self.targets
        yield (
            "the rule inputs contradict each other",
            (np.abs(inputs[:, 7]) != inputs[:, 6] / 2)  # the kind of superko
            | _any(inputs[:, [11, 12, 13]] > inputs[:, [10, 9, 12]])  # each tax and phase implies the one before
            | (inputs[:, 17] + inputs[:, 9] > 1)  # a button with territory scoring
            | ((inputs[:, 16] != 0) & (inputs[:, 15] == 0)),  # a playout advantage without its flag
        )
        yield "target channel 48 does not fit the scoring rule", targets[:, 48] != self.counts_area
        points = self.width.astype(np.int32) * self.height.astype(np.int32)
        mover_komi = np.clip(targets[:, 47], -points - _KOMI_MARGIN, points + _KOMI_MARGIN)
        yield "the komi input is not the komi in target channel 47", _differ(inputs[:, 5] * 20, mover_komi)
        # A triangle wave of period 2, which rises through zero at each komi that allows a draw.
        wave = 0.5 - np.abs((mover_komi - points + 0.5) % 2 - 1)
        yield "the komi parity input does not fit the komi", _differ(inputs[:, 18], wave * self.counts_area)

    def _move_faults(self) -> Faults:
        policies, (win_loss, score, visits) = self.policies, self.q_values.swapaxes(0, 1)
        weighted = self.targets[:, [26, 28]] > 0  # [N, 2]
        lowest, highest = policies.min(axis=2), policies.max(axis=2)
        yield "a policy target is negative, empty or too large", _any((lowest < 0) | (highest < 1) | (highest > 30_001))
        yield "a policy target of weight 0 is not uniform", _any(~weighted & (lowest != highest))

        # In the encore, a pass for ko is written on the blocked stone, or on the point that would capture it.
        banned = np.where(self.in_encore[:, None], np.uint8(0), self.planes[:, 6])
        can_breathe = self._beside(self.empty | self.own | self.in_atari)
        playable = (self.empty & can_breathe & ~banned) | (self.other & self.in_atari & self.planes[:, 7])
        chosen = _pack(policies[:, :, :-1] != 0)
        yield "the policy target has an illegal move", weighted[:, 0] & _any(chosen[:, 0] & ~playable)
        # One move can only clear points whose stones are in atari.
        playable_next = self.empty | self.in_atari
        yield "the next policy target has an illegal move", weighted[:, 1] & _any(chosen[:, 1] & ~playable_next)

        visited = visits != 0
        yield "a Q target has an illegal move", _any(_pack(visited[:, :-1]) & ~playable)
        yield "a Q target has a value but no visits", _any(((win_loss | score) != 0) & ~visited)
        yield (
            "a Q target is out of range",
            _any(self.q_values.min(axis=2) < (-32_000, -_SCORE_CAP * 60, 0))
            | _any(self.q_values.max(axis=2) > (32_000, _SCORE_CAP * 60, 32_000)),
        )
        unsearched = _any((policies[:, 0] != 0) & ~visited)
        yield "the policy target has a move with no Q visits", weighted[:, 0] & _any(visited) & unsearched

    def _value_faults(self) -> Faults:
        targets = self.targets
        values = targets[:, :20].reshape(-1, 5, 4)  # five horizons of win, loss, no result and score
        yield "win, loss and no result do not sum to 1", _any(_differ(values[:, :, :3].sum(axis=2), 1))
        is_side = ~self.is_main_line & (targets[:, 64] == 0)
        looks_ahead = _any(_differ(values, values[:, :1])) | _any(targets[:, [22, 27, 28, 61, 62]])
        yield "a side position has targets from later turns", is_side & looks_ahead
        yield (
            "a game has neither a score nor no result",
            self.is_main_line & _differ(targets[:, 2], ~self.is_scored * 1),
        )
        yield "a game is not either finished or cut short", self.is_main_line & (targets[:, 52] + targets[:, 62] != 1)
        yield "the row has weight 0", targets[:, 25] == 0
        yield "ownership and scoring have different weights", targets[:, 27] != targets[:, 34]
        yield "a score or lead of weight 0 is set", _any((targets[:, [20, 21]] != 0) & (targets[:, [27, 29]] == 0))
        yield "the history mask has a gap", _any(np.diff(targets[:, 36:41]) > 0)
        yield "an earlier net played in a game with one net", (targets[:, 50] > 0) & (targets[:, 49] == 0)
        yield "the turn lies before the game's first searched turn", targets[:, 51] < targets[:, 53]
        yield "reanalysis channels are set without their flag", _any(targets[:, 65:68]) & (targets[:, 64] == 0)

    def _score_faults(self) -> Faults:
        targets, shares, mover_score = self.targets, self.score_shares, self.targets[:, 20]
        # A draw's worth is folded into the score, so the share of a win follows from the score in every case.
        unfitting = _differ(targets[:, 0], np.clip(mover_score + 0.5, 0, 1))
        unfitting |= _differ(targets[:, 3], np.clip(mover_score, -_SCORE_CAP, _SCORE_CAP))
        yield "the outcome does not fit the final score", self.is_scored & unfitting

        last = shares.shape[1] - 1
        place = np.clip(mover_score + last / 2, 0, last)
        below, every = np.minimum(place.astype(np.intp), last - 1), np.arange(len(place))
        lower, upper = (shares[every, below + step].astype(np.int32) for step in (0, 1))
        misplaced = (lower + upper != 100) | (np.abs(upper - 100 * (place - below)) > 1)
        malformed = (shares.min(axis=1) < 0) | (shares.sum(axis=1, dtype=np.int32) != 100)
        yield "the score distribution does not fit the final score", misplaced | malformed

        # The score is komi, points still to be paid and points owned, less a tax of 2 for some number of groups.
        excess = mover_score - targets[:, 47] - targets[:, 61] - self.maps[:, 0].sum(axis=1, dtype=np.int32)
        excess = np.abs(np.where(self.inputs[:, 11] > 0, (excess + 1) % 2 - 1, excess))
        unpaid_button = (targets[:, 52] > 0) & (self.inputs[:, 17] > 0) & ~_differ(excess, 0.5)
        yield "the final score is not komi plus ownership", self.is_scored & _differ(excess, 0) & ~unpaid_button

    def _map_faults(self) -> Faults:
        maps, bounds = self.maps, np.array([1, 1, 1, 1, 120])
        ownership, unowned_area, scoring = maps[:, 0], maps[:, 1], maps[:, 4]
        marked = _pack(maps != 0)  # [N, 5, B]
        yield "a board target is out of range", _any((maps.min(axis=2) < -bounds) | (maps.max(axis=2) > bounds))
        yield "a board target is set off the board", _any(marked & ~self.board[:, None])
        yield (
            "a board target of weight 0 is set",
            _any(marked.any(axis=2) & (self.targets[:, [27, 27, 33, 33, 34]] == 0)),
        )
        yield "a point is both owned and unowned", _any(ownership * unowned_area)
        untaxed_differs = (self.inputs[:, 11] == 0) & _any(scoring != ownership * np.int8(120))
        contradicts = _any(scoring * ownership < 0) | _any(marked[:, 4] & ~marked[:, 0])
        yield "the scoring target does not fit the ownership", untaxed_differs | contradicts
        for channel, turns in ((2, 8), (3, 32)):
            own_new = _count(_pack(maps[:, channel] > 0) & ~self.own)
            other_new = _count(_pack(maps[:, channel] < 0) & ~self.other)
            yield f"the board {turns} turns on has too many new stones", np.maximum(own_new, other_new) > turns // 2


def game_faults(hash_parts: Array, set_up: Array, main_line_turn: Array, first_mover_score: Array) -> Faults:
    """Faults among all the rows of a file: [N, 6], [N, facts], [N] with -1 off the main line, and [N]."""
    starts_game = np.r_[True, _any(hash_parts[1:] != hash_parts[:-1])]
    starts = np.flatnonzero(starts_game)
    game = np.cumsum(starts_game) - 1
    yield "rows of one game differ in its board, rules or set-up", _any(set_up != set_up[starts[game]])

    repeated = starts_game.copy()
    repeated[starts[np.unique(hash_parts[starts], axis=0, return_index=True)[1]]] = False
    main_line = np.flatnonzero(main_line_turn >= 0)
    earlier, later = main_line[:-1], main_line[1:]
    same_game = game[earlier] == game[later]
    repeated[later] |= same_game & (main_line_turn[later] < main_line_turn[earlier])
    yield "a game starts again, so it is repeated or out of order", repeated

    disagrees = np.zeros_like(starts_game)
    disagrees[later] = same_game & _differ(first_mover_score[later].astype(np.float64), first_mover_score[earlier])
    yield "rows of one game differ in its final score", disagrees
