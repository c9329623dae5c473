"""Checks the invariants that hold for all rows that KataGo can write.

A false alarm would stop production, so every rule here is exact and none is statistical.
Shapes: N rows, L the frame's side, A = L * L, and B = ceil(A / 8) for a plane packed as bits.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.worker import channels as c

Array = NDArray[Any]
Faults = Iterator[tuple[str, Array]]
"""Yields each rule's message with a bool [N] mask of the rows that break it."""

_TOLERANCE = 2e-3  # float32 holds a score of some hundred points to 3e-5
_PER_GAME_CHANNELS = (
    *("superko", "superko_kind", "suicide", "territory_scoring", "tax", "net_changed", "hit_move_limit"),
    *("first_searched_turn", "extra_black_stones", "kind", "initial_turn_number"),
)
_RANGES = {
    array: np.array([each for channel in c.CHANNELS.values() if channel.array == array for each in channel.ranges])
    for array in (c.INPUTS, c.TARGETS)
}


def _any(array: Array) -> Array:
    return np.asarray(array.any(axis=tuple(range(1, array.ndim))))


def _count(bits: Array) -> Array:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int32))


def _pack(flags: Array) -> Array:
    return np.packbits(flags, axis=-1)


def _differ(left: Array, right: Array | float) -> Array:
    return np.asarray(np.abs(left - right) > _TOLERANCE)


def _out_of_range(name: str, values: Array) -> Faults:
    lows, highs, steps = _RANGES[name].T
    bad = (values < lows - _TOLERANCE) | (values > highs + _TOLERANCE)
    bad[:, steps > 0] |= values[:, steps > 0] % steps[steps > 0] != 0
    for channel in np.flatnonzero(bad.any(axis=0)):
        lowest, highest, step = _RANGES[name][channel]
        allowed = f"{lowest:g}" if lowest == highest else f"from {lowest:g} to {highest:g}"
        in_steps = f" in steps of {step:g}" if step and lowest != highest else ""
        yield f"{name} channel {channel} is not {allowed}{in_steps}", bad[:, channel]


class RowChecker:
    """Checks the rules that apply to single rows. The rows must be finite, and have the right shapes and types."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        count, maps, self.side, _ = arrays[c.MAPS].shape
        self.area = self.side**2
        self.arrays = {**arrays, **{name: arrays[name].astype(np.float64) for name in _RANGES}}
        self.arrays[c.MAPS] = arrays[c.MAPS].reshape(count, maps, self.area)
        self.named = row = c.by_name(self.arrays)

        self.board, self.in_atari = row["on_board"], row["liberties"][:, 0]
        self.own, self.other = row["stones"].swapaxes(0, 1)
        self.stones = self.own | self.other
        self.empty = self.board & ~self.stones
        board_grid = self._grid(self.board)
        self.width, self.height = board_grid[:, 0].sum(axis=1), board_grid[:, :, 0].sum(axis=1)
        self.in_encore, self.in_second_encore = row["encore"].T > 0
        self.counts_area = (row["territory_scoring"] == 0) | self.in_second_encore
        self.is_scored, self.is_main_line = row["ownership_weight"] > 0, row["future_weight"] > 0

    def faults(self) -> Faults:
        for name in _RANGES:
            yield from _out_of_range(name, self.arrays[name])
        yield from self._plane_faults()
        yield from self._liberty_faults()
        yield from self._rule_faults()
        yield from self._move_faults()
        yield from self._value_faults()
        yield from self._score_faults()
        yield from self._map_faults()

    def game_columns(self) -> tuple[Array, ...]:
        """Return the few columns that `game_faults` needs, in the order of its arguments."""
        turn = self.named["turn"]
        set_up = np.column_stack([self.width, self.height, self._columns(*_PER_GAME_CHANNELS)])
        first_mover_score = self.named["final_score"] * (1 - 2 * (turn % 2))
        columns = (self.named["game_hash"], set_up, np.where(self.is_main_line, turn, -1), first_mover_score)
        return tuple(column.astype(np.float32) for column in columns)

    def _columns(self, *names: str) -> Array:
        """Stack the named channels into [N, channels]."""
        return np.column_stack([self.named[name] for name in names])

    def _grid(self, bits: Array) -> Array:
        """Unpack a plane from [N, B] to uint8 [N, L, L]."""
        return np.unpackbits(bits, axis=-1, count=self.area).reshape(-1, self.side, self.side)

    def _neighbours_in(self, bits: Array) -> Array:
        """Count how many of each point's four neighbours are set in `bits`, as uint8 [N, L, L]."""
        grid = self._grid(bits)
        count = np.zeros_like(grid)
        count[:, 1:] += grid[:, :-1]
        count[:, :-1] += grid[:, 1:]
        count[:, :, 1:] += grid[:, :, :-1]
        count[:, :, :-1] += grid[:, :, 1:]
        return count

    def _beside(self, bits: Array) -> Array:
        """Return the points that have a neighbour in `bits`, packed as [N, B]."""
        return _pack(self._neighbours_in(bits).reshape(-1, self.area))

    def _plane_faults(self) -> Faults:
        row, planes, line = self.named, self.arrays[c.PLANES], np.arange(self.side)
        rectangle = (line[:, None] < self.height[:, None, None]) & (line < self.width[:, None, None])
        misshapen = _any(_pack(rectangle.reshape(-1, self.area)) != self.board)
        yield "the board is not a rectangle at the top left", misshapen | (np.minimum(self.width, self.height) < 2)
        yield "an input plane is set off the board", _any(planes & ~self.board[:, None])
        yield "the unused input plane 8 is set", _any(row["unused_plane"])
        for name in ("stones", "liberties", "area", "second_encore_stones"):
            for first, second in combinations(np.r_[c.CHANNELS[name].at], 2):
                yield f"input planes {first} and {second} overlap", _any(planes[:, first] & planes[:, second])
        yield "a ko ban or ladder move lies on a stone", _any((row["ko_ban"] | row["ladder_attack"]) & self.stones)
        one, two, three = row["liberties"].swapaxes(0, 1)
        yield "a liberty count or ko block lies on no stone", _any((one | two | three | row["ko_block"]) & ~self.stones)
        yield "a stone in a ladder has over 2 liberties", _any(row["laddered"][:, 0] & ~(one | two))
        yield "a ko block is set outside the encore", _any(row["ko_block"]) & ~self.in_encore
        yield "area planes are set while territory is counted", _any(row["area"]) & ~self.counts_area
        yield "second encore planes are set before it", _any(row["second_encore_stones"]) & ~self.in_second_encore
        past_moves = _count(row["recent_moves"]) + row["recent_passes"]  # [N, 5]
        yield "the move history has a gap or two moves in a turn", _any(np.diff(past_moves, prepend=1) > 0)
        # The last move may be gone by suicide, but only the encore's pass-for-ko can be made on the mover's stone.
        last_move = row["recent_moves"][:, 0]
        yield "the opponent's last move holds the mover's stone", _any(last_move & self.own) & ~self.in_encore

    def _liberty_faults(self) -> Faults:
        one, two, three = map(self._grid, self.named["liberties"].swapaxes(0, 1))
        liberties = one + 2 * two + 3 * three  # 0 stands for more than 3
        colours = self._grid(self.own) + 2 * self._grid(self.other)
        bad = _any((liberties > 0) & (liberties < self._neighbours_in(self.empty)))
        for these, counts in ((colours, liberties), (colours.swapaxes(1, 2), liberties.swapaxes(1, 2))):
            bad |= _any((these[:, 1:] == these[:, :-1]) & (counts[:, 1:] != counts[:, :-1]))
        yield "the liberty planes do not fit the stones", bad

    def _rule_faults(self) -> Faults:
        row = self.named
        (seki_tax, group_tax), (has_advantage, advantage) = row["tax"].T, row["advantage"].T
        yield (
            "the rule inputs contradict each other",
            (np.abs(row["superko_kind"]) != row["superko"] / 2)
            | (group_tax > seki_tax)
            | _any(np.diff(self._columns("territory_scoring", "encore")) > 0)  # each phase implies the one before
            | (row["button"] + row["territory_scoring"] > 1)
            | ((advantage != 0) & (has_advantage == 0)),
        )
        yield "target channel 48 does not fit the scoring rule", row["counts_area"] != self.counts_area
        points = self.width.astype(np.int32) * self.height.astype(np.int32)
        komi = np.clip(row["komi"], -points - c.KOMI_MARGIN, points + c.KOMI_MARGIN)
        yield "the komi input is not the komi in target channel 47", _differ(row["scaled_komi"] * c.KOMI_SCALE, komi)
        wave = 0.5 - np.abs((komi - points + 0.5) % 2 - 1)
        yield "the komi parity input does not fit the komi", _differ(row["komi_parity"], wave * self.counts_area)

    def _move_faults(self) -> Faults:
        row, policies, q_values = self.named, self.arrays[c.POLICIES], self.arrays[c.Q_VALUES]
        weighted = self._columns("policy_weight", "next_policy_weight") > 0
        lowest, highest = policies.min(axis=2), policies.max(axis=2)
        too_large = highest > c.MAX_TOP_TARGET + 1
        yield "a policy target is negative, empty or too large", _any((lowest < 0) | (highest < 1) | too_large)
        yield "a policy target of weight 0 is not uniform", _any(~weighted & (lowest != highest))

        # In the encore, a pass for ko is written on the blocked stone, or on the point that would capture it.
        banned = np.where(self.in_encore[:, None], np.uint8(0), row["ko_ban"])
        has_liberty = self._beside(self.empty | self.own | self.in_atari)
        playable = (self.empty & has_liberty & ~banned) | (self.other & self.in_atari & row["ko_block"])
        chosen = _pack(policies[:, :, :-1] != 0)
        yield "the policy target has an illegal move", weighted[:, 0] & _any(chosen[:, 0] & ~playable)
        # One move can only clear points whose stones are in atari.
        playable_next = self.empty | self.in_atari
        yield "the next policy target has an illegal move", weighted[:, 1] & _any(chosen[:, 1] & ~playable_next)

        visited = row["q_visits"] != 0
        yield "a Q target has an illegal move", _any(_pack(visited[:, :-1]) & ~playable)
        yield "a Q target has a value but no visits", _any(((row["q_win_loss"] | row["q_score"]) != 0) & ~visited)
        lows, highs = c.Q_RANGE
        yield "a Q target is out of range", _any((q_values.min(axis=2) < lows) | (q_values.max(axis=2) > highs))
        # A Gumbel search's target covers unvisited moves too. Its rows are known by a top target of MAX_TOP_TARGET.
        unsearched = _any((row["policy"] != 0) & ~visited) & (highest[:, 0] < c.MAX_TOP_TARGET)
        yield "the policy target has a move with no Q visits", weighted[:, 0] & _any(visited) & unsearched

    def _value_faults(self) -> Faults:
        row, main_line, first_search = self.named, self.is_main_line, self.named["reanalysed"] == 0
        values = self._columns("result", "blended_values", "search_values").reshape(-1, 5, 4)
        yield "win, loss and no result do not sum to 1", _any(_differ(values[:, :, :3].sum(axis=2), 1))
        later = self._columns("variance_time", "ownership_weight", "next_policy_weight", "bonus_to_come", "finished")
        looks_ahead = _any(_differ(values, values[:, :1])) | _any(later)
        yield "a side position has targets from later turns", ~main_line & first_search & looks_ahead
        yield "a game has neither a score nor no result", main_line & _differ(row["result"][:, 2], ~self.is_scored * 1)
        yield "a game is not either finished or cut short", main_line & (row["hit_move_limit"] + row["finished"] != 1)
        yield "the row has weight 0", row["row_weight"] == 0
        yield "ownership and scoring have different weights", row["ownership_weight"] != row["scoring_weight"]
        unweighted = self._columns("ownership_weight", "lead_weight") == 0
        yield "a score or lead of weight 0 is set", _any((self._columns("final_score", "lead") != 0) & unweighted)
        yield "the history mask has a gap", _any(np.diff(row["history_mask"]) > 0)
        yield "an earlier net played in a game with one net", (row["nets_behind"] > 0) & (row["net_changed"] == 0)
        yield "the turn lies before the game's first searched turn", row["turn"] < row["first_searched_turn"]
        yield "reanalysis channels are set without their flag", _any(row["before_reanalysis"]) & first_search

    def _score_faults(self) -> Faults:
        row, shares, mover_score = self.named, self.arrays[c.SCORES], self.named["final_score"]
        # A draw's value is folded into the score, so the share of a win follows from the score in every case.
        unfitting = _differ(row["result"][:, 0], np.clip(mover_score + 0.5, 0, 1))
        unfitting |= _differ(row["result"][:, 3], np.clip(mover_score, -c.SCORE_LIMIT, c.SCORE_LIMIT))
        yield "the outcome does not fit the final score", self.is_scored & unfitting

        last = shares.shape[1] - 1
        place = np.clip(mover_score + last / 2, 0, last)
        below, every = np.minimum(place.astype(np.intp), last - 1), np.arange(len(place))
        lower, upper = (shares[every, below + step].astype(np.int32) for step in (0, 1))
        misplaced = (lower + upper != 100) | (np.abs(upper - 100 * (place - below)) > 1)
        malformed = (shares.min(axis=1) < 0) | (shares.sum(axis=1, dtype=np.int32) != 100)
        yield "the score distribution does not fit the final score", misplaced | malformed

        # The score is komi, points still to be paid and points owned, less a tax of 2 for some number of groups.
        excess = mover_score - row["komi"] - row["bonus_to_come"] - row["ownership"].sum(axis=1, dtype=np.int32)
        excess = np.abs(np.where(row["tax"][:, 1] > 0, (excess + 1) % 2 - 1, excess))
        unpaid_button = (row["hit_move_limit"] > 0) & (row["button"] > 0) & ~_differ(excess, 0.5)
        yield "the final score is not komi plus ownership", self.is_scored & _differ(excess, 0) & ~unpaid_button

    def _map_faults(self) -> Faults:
        row, maps, bounds = self.named, self.arrays[c.MAPS], np.array([1, 1, 1, 1, c.SCORING_SCALE])
        ownership, scoring = row["ownership"], row["scoring"]
        marked = _pack(maps != 0)  # [N, 5, B]
        yield "a board target is out of range", _any((maps.min(axis=2) < -bounds) | (maps.max(axis=2) > bounds))
        yield "a board target is set off the board", _any(marked & ~self.board[:, None])
        weights = self._columns(*["ownership_weight"] * 2, *["future_weight"] * 2, "scoring_weight")
        yield "a board target of weight 0 is set", _any(marked.any(axis=2) & (weights == 0))
        yield "a point is both owned and unowned", _any(ownership * row["uncounted_area"])
        untaxed_differs = (row["tax"][:, 1] == 0) & _any(scoring != ownership * np.int8(c.SCORING_SCALE))
        contradicts = _any(scoring * ownership < 0) | _any((scoring != 0) & (ownership == 0))
        yield "the scoring target does not fit the ownership", untaxed_differs | contradicts
        for board, turns in zip(row["future_boards"].swapaxes(0, 1), c.FUTURE_TURNS, strict=True):
            own_new = _count(_pack(board > 0) & ~self.own)
            other_new = _count(_pack(board < 0) & ~self.other)
            yield f"the board {turns} turns on has too many new stones", np.maximum(own_new, other_new) > turns // 2


def game_faults(hash_parts: Array, set_up: Array, main_line_turn: Array, first_mover_score: Array) -> Faults:
    """Check the rules that relate a game's rows to each other, over all the rows of a file.

    `hash_parts` is [N, 6] and `set_up` is [N, per-game channels]. `main_line_turn` is [N], with -1 off the main line,
    and `first_mover_score` is [N].
    """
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
