"""`Position`, the Python interface to a game of Go. It wraps the record that the search's kernels use."""

import math
import threading
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import GLOBALS
from katafleet.worker.go import entry_points
from katafleet.worker.go.coordinates import (
    BLACK,
    EMPTY,
    GTP_COLUMNS,
    MIN_SIDE,
    MOVES,
    PASS,
    SIDE,
    WHITE,
    move_at,
    to_gtp,
)
from katafleet.worker.go.count import Count, white_point_values
from katafleet.worker.go.records import FIRST_POINT, MAX_MOVES, POINTS, STRIDE, WALL, PositionRecord, new_scratch
from katafleet.worker.go.rules import KO_RULES, TAX_RULES, AreaModes, Rules
from katafleet.worker.kernel_records import RecordArray

_NO_MOVES = np.empty(0, np.int16)
_NO_BOARDS = np.empty((0, POINTS), np.int8)
_LADDER_MEMO_BITS = 8


class IllegalMove(ValueError):
    """The rules do not allow the move."""


class _ThreadMemory(threading.local):
    def __init__(self) -> None:
        self.scratch = new_scratch(_LADDER_MEMO_BITS)


_memory = _ThreadMemory()


class Position:
    """The board, rules, komi and history of a game. Only copying it is thread-safe."""

    __slots__ = ("_rules", "array", "height", "record", "width")

    def __init__(
        self,
        width: int,
        height: int,
        rules: Rules,
        komi: float,
        *,
        stones: Iterable[tuple[int, int]] = (),
        to_move: int = BLACK,
        encore_phase: int = 0,
        stones_lost: tuple[int, int] = (0, 0),
        initial_turn_number: int = 0,
        pass_alive_under_suicide_rules: bool = False,
        exclude_territory_adjacent_to_atari: bool = False,
    ) -> None:
        """Set up a game. `stones` are (player, move) pairs. `stones_lost` are Black's and White's earlier losses."""
        if not (MIN_SIDE <= width <= SIDE and MIN_SIDE <= height <= SIDE):
            raise ValueError(f"a board's sides must be {MIN_SIDE} to {SIDE}, not {width}x{height}")
        if to_move not in (BLACK, WHITE):
            raise ValueError(f"{to_move} is not a player")
        if encore_phase not in ((0, 1, 2) if rules.scoring == "TERRITORY" else (0,)):
            raise ValueError(f"{rules.scoring} scoring has no encore phase {encore_phase}")
        self._adopt(PositionRecord.zeros(1), rules, int(width), int(height))
        self.komi = komi
        self.area_modes = AreaModes(pass_alive_under_suicide_rules, exclude_territory_adjacent_to_atari)
        record = self.record
        record["width"], record["height"] = width, height
        record["ko_rule"], record["tax_rule"] = KO_RULES.index(rules.ko), TAX_RULES.index(rules.tax)
        record["territory_scoring"] = rules.scoring == "TERRITORY"
        record["suicide_legal"], record["button_rule"] = rules.suicide, rules.has_button
        record["initial_player"], record["initial_encore_phase"] = to_move, encore_phase
        record["initial_turn_number"] = initial_turn_number
        record["initial_stones_lost"][BLACK:] = stones_lost
        self._set_up(stones)

    def _adopt(self, array: RecordArray[PositionRecord], rules: Rules, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.array = array
        """An array of one record, to pass to kernels."""
        self.record = array[0]
        self._rules = rules

    def _set_up(self, stones: Iterable[tuple[int, int]]) -> None:
        width, height = self.width, self.height
        self.record["initial_color"][:] = WALL
        grid = self._view(self.record["initial_color"])
        grid[:] = EMPTY
        for player, move in stones:
            y, x = divmod(move, SIDE)
            if player not in (BLACK, WHITE) or not (x < width and 0 <= y < height):
                raise ValueError(f"({player}, {move}) is not a stone on the {width}x{height} board")
            if grid[y, x] != EMPTY:
                raise ValueError(f"there are two stones on {to_gtp(move, height)}")
            grid[y, x] = player
        entry_points.replay(self.array, _NO_MOVES)
        if captured := np.argwhere(self.board() != grid).tolist():
            y, x = captured[0]
            raise ValueError(f"the stone on {to_gtp(move_at(x, y), height)} has no liberties")

    def _view(self, by_point: NDArray[np.int8]) -> NDArray[np.uint8]:
        """Return a view of an array [..., POINTS] as [..., height, width]."""
        rows = by_point[..., FIRST_POINT : FIRST_POINT + self.height * STRIDE]
        return rows.reshape(*by_point.shape[:-1], self.height, STRIDE)[..., : self.width].view(np.uint8)

    def _crop(self, by_move: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return a view of an array [MOVES] as [height, width]."""
        return by_move[:PASS].reshape(SIDE, SIDE)[: self.height, : self.width]

    @property
    def rules(self) -> Rules:
        return self._rules

    @property
    def komi(self) -> float:
        return float(self.record["komi"])

    @komi.setter
    def komi(self, komi: float) -> None:
        if not math.isfinite(komi) or komi * 2 % 1:
            raise ValueError(f"{komi} is not a whole or half number of points")
        self.record["komi"] = komi

    @property
    def pass_alive_under_suicide_rules(self) -> bool:
        """Whether pass-alive areas are found as if suicide were legal. Some nets are trained that way."""
        return bool(self.record["pass_alive_under_suicide_rules"])

    @pass_alive_under_suicide_rules.setter
    def pass_alive_under_suicide_rules(self, enabled: bool) -> None:
        self.record["pass_alive_under_suicide_rules"] = enabled

    @property
    def area_modes(self) -> AreaModes:
        return AreaModes(*(bool(self.record[name]) for name in AreaModes._fields))

    @area_modes.setter
    def area_modes(self, modes: AreaModes) -> None:
        for name, enabled in modes._asdict().items():
            self.record[name] = enabled

    @property
    def initial_turn_number(self) -> int:
        """How many moves led to the initial board, in the game that it was taken from."""
        return int(self.record["initial_turn_number"])

    @property
    def to_move(self) -> int:
        return int(self.record["to_move"])

    @property
    def turn(self) -> int:
        """The number of moves since the initial board."""
        return int(self.record["turn"])

    @property
    def moves(self) -> list[int]:
        """The moves since the initial board. The players alternate."""
        moves: list[int] = self.record["moves"][: self.turn].tolist()
        return moves

    @property
    def encore_phase(self) -> int:
        return int(self.record["encore_phase"])

    @property
    def finished(self) -> bool:
        return bool(self.record["finished"])

    @property
    def no_result(self) -> bool:
        return bool(self.record["no_result"])

    @property
    def has_button(self) -> bool:
        """Whether the button can still be taken."""
        return bool(self.record["has_button"])

    @property
    def white_bonus(self) -> float:
        """White's points besides komi and the board: from the button, or from stones played in a territory game."""
        return float(self.record["white_bonus"])

    @property
    def stones_lost(self) -> tuple[int, int]:
        """The numbers of Black's and of White's stones that have been captured."""
        lost = self.record["stones_lost"]
        return int(lost[BLACK]), int(lost[WHITE])

    @property
    def board_hash(self) -> int:
        """A 64-bit hash of the stones and the board's size."""
        return int(self.record["board"]["hash"])

    def copy(self) -> "Position":
        twin = Position.__new__(Position)
        twin._adopt(PositionRecord.empty(1), self._rules, self.width, self.height)
        self.copy_to(twin.array)
        return twin

    def copy_to(self, target: RecordArray[PositionRecord]) -> None:
        """Copy this position into `target`, which is an array of one record."""
        entry_points.copy(target, self.array)

    def rewound(self, turn: int = 0) -> "Position":
        """Return a copy of this game as it was after `turn` moves, with the current komi."""
        if not 0 <= turn <= self.turn:
            raise ValueError(f"a game of {self.turn} moves has no turn {turn}")
        earlier = self.copy()
        entry_points.replay(earlier.array, self.record["moves"][:turn].copy())
        return earlier

    def restarted(self, *, to_move: int | None = None, encore_phase: int = 0, rules: Rules | None = None) -> "Position":
        """Return a new game that starts from this board and these captures, with no history."""
        return Position(
            self.width,
            self.height,
            rules or self._rules,
            self.komi,
            stones=self.stones(),
            to_move=to_move or self.to_move,
            encore_phase=encore_phase,
            stones_lost=self.stones_lost,
            **self.area_modes._asdict(),
        )

    def play(self, move: int) -> None:
        """Play a move, or raise `IllegalMove`. In the encore, either point of a blocked ko is a pass for that ko."""
        if self.turn >= MAX_MOVES:
            raise IllegalMove(f"a game cannot have more than {MAX_MOVES} moves")
        if not entry_points.try_move(self.array, int(move), True):
            y, x = divmod(move, SIDE)
            if not (x < self.width and 0 <= y < self.height):
                raise IllegalMove(f"{move} is off the board")
            reason = "the point is taken" if self.board()[y, x] else "it breaks the ko or suicide rule"
            raise IllegalMove(f"{to_gtp(move, self.height)} is illegal: {reason}")

    def play_all(self, moves: Sequence[int]) -> None:
        """Play the moves in order, and raise `IllegalMove` at the first illegal one."""
        self._play_all(moves, _NO_BOARDS)

    def boards_along(self, moves: Sequence[int]) -> NDArray[np.uint8]:
        """Return the board now and after each move, as [len(moves) + 1, height, width], without changing this game."""
        colors = np.empty((len(moves) + 1, POINTS), np.int8)
        colors[0] = self.record["board"]["color"]
        self.copy()._play_all(moves, colors[1:])
        return self._view(colors)

    def _play_all(self, moves: Sequence[int], colors: NDArray[np.int8]) -> None:
        played = entry_points.try_moves(self.array, np.array(moves, np.int64), colors)
        if played < len(moves):
            self.play(moves[played])  # raises IllegalMove with the reason

    def is_legal(self, move: int) -> bool:
        return entry_points.try_move(self.array, int(move), False)

    def legal_mask(self) -> NDArray[np.bool_]:
        """Return whether each move is legal, as an array [MOVES]."""
        legal = np.empty(MOVES, np.uint8)
        entry_points.list_legal(self.array, legal)
        return legal.view(np.bool_)

    def is_pass_for_ko(self, move: int) -> bool:
        """Whether the move would only lift the block on a ko, and place no stone."""
        possible = self.encore_phase > 0 and move != PASS and self.is_legal(move)
        return possible and entry_points.is_blocked_ko(self.array, int(move))

    def board(self) -> NDArray[np.uint8]:
        """Return the colour of each point, as a new array [height, width]."""
        return self._view(self.record["board"]["color"]).copy()

    def stones(self) -> list[tuple[int, int]]:
        """Return the stones as (player, move) pairs, row by row."""
        rows = enumerate(self.board().tolist())
        return [(color, move_at(x, y)) for y, row in rows for x, color in enumerate(row) if color != EMPTY]

    def self_komi(self, player: int, draw_equivalent_wins_for_white: float) -> float:
        """Return the komi from this player's point of view, with the bonus and the adjustment for draws."""
        mover_komi, _ = entry_points.komi_terms(self.array, float(draw_equivalent_wins_for_white))
        return mover_komi if player == self.to_move else -mover_komi

    def white_draw_adjustment(self, draw_equivalent_wins_for_white: float) -> float:
        """Return the value of a draw as up to half a point of White's komi, or 0 if the komi allows no draw."""
        return entry_points.komi_terms(self.array, float(draw_equivalent_wins_for_white))[1]

    def features(
        self, frame: int, draw_equivalent_wins_for_white: float = 0.5, mover_playout_advantage: float = 0.0
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return the net's inputs: planes [frame * frame], where bit i is plane i, and global features [19]."""
        if not max(self.width, self.height) <= frame <= SIDE:
            raise ValueError(f"a {self.width}x{self.height} board cannot have a frame of {frame}")
        planes, global_features = np.empty(frame * frame, np.int32), np.empty(GLOBALS, np.float32)
        draw, advantage = float(draw_equivalent_wins_for_white), float(mover_playout_advantage)
        entry_points.features(self.array, _memory.scratch, int(frame), draw, advantage, planes, global_features)
        return planes, global_features

    def end_now(self) -> None:
        """Finish the game as it stands, so that it can be scored. An untaken button goes to the player to move."""
        entry_points.end(self.array)

    def end_if_all_pass_alive(self) -> bool:
        """Finish the game if every point is in a pass-alive area, and return whether it was."""
        settled = entry_points.all_pass_alive(self.array, _memory.scratch)
        if settled:
            self.end_now()
        return settled

    def _pass_alive(self) -> NDArray[np.uint8]:
        area = np.empty(MOVES, np.uint8)
        entry_points.find_pass_alive(self.array, _memory.scratch, area)
        return area

    def count(self) -> Count:
        """Score the board as it stands, whether or not the game is finished."""
        grids = np.empty((3, MOVES), np.uint8)
        white_score = entry_points.count(self.array, _memory.scratch, grids)
        ownership, full_area, independent = map(self._crop, grids)
        return Count(
            white_score=white_score,
            ownership=ownership,
            full_area=full_area,
            pass_alive=self._crop(self._pass_alive()),
            seki=full_area != independent,
            white_scoring=white_point_values(self.board(), ownership, group_tax=self._rules.tax == "ALL"),
        )

    def __str__(self) -> str:
        """Draw the board, with X for Black and O for White."""
        lines = ["   " + " ".join(GTP_COLUMNS[: self.width])]
        for y, row in enumerate(self.board().tolist()):
            lines.append(f"{self.height - y:2} " + " ".join(".XO"[color] for color in row))
        return "\n".join(lines)
