"""The positions along every variation of an SGF game, each with the last few moves that led to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from katafleet.common.sgf import BadSgf, Node, Tree
from katafleet.worker.games.fox_handicap import restore_fox_handicap
from katafleet.worker.games.packed_positions import pack_position
from katafleet.worker.games.sgf_nodes import board_size, moves, placements, player_to_move
from katafleet.worker.go import BLACK, EMPTY, MAX_MOVES, PASS, WHITE, Position, Rules, to_gtp

HISTORY_MOVES = 5
"""The number of recent moves kept with a position, which is as many as the net sees."""

_RULES = Rules(ko="SITUATIONAL", suicide=True)


class _HistoryEntry(NamedTuple):
    """A board, and the move that was played on it."""

    board: bytes
    stones_lost: tuple[int, int]
    move: int


@dataclass
class Walk:
    """A cursor in a game's tree. Its move history restarts at set-up stones and at moves that normal play forbids."""

    position: Position
    recent: tuple[_HistoryEntry, ...] = ()
    passes: tuple[int, int] = (0, 0)
    """The numbers of Black's and White's passes since the history restarted."""
    white_began: bool = False
    """Whether this history opens with a white move on an empty board."""

    @property
    def turn_number(self) -> int:
        return self.position.initial_turn_number + self.position.turn

    @property
    def situation(self) -> tuple[int, int, int]:
        """The key by which positions are deduplicated: the hash of stones and size, the player to move and the ko."""
        return self.position.board_hash, self.position.to_move, int(self.position.record["board"]["ko"])

    def pack(self) -> bytes:
        """Pack the current position and its recent moves, in the format that `StartPosition.unpack` reads."""
        position, count = self.position, len(self.recent)
        board, stones_lost, _ = self.recent[0] if self.recent else self._history_entry(PASS)
        to_move = position.to_move if count % 2 == 0 else BLACK + WHITE - position.to_move
        colors = [[BLACK], [WHITE]]
        if self.white_began or self.passes == (1, 0):
            # White has taken Black's place as the first player. KataGo swaps them back, and forgets the captures.
            colors, to_move, stones_lost = colors[::-1], BLACK + WHITE - to_move, (0, 0)
        planes = np.packbits(np.frombuffer(board, np.uint8) == colors).tobytes()
        last_moves, size = [entry.move for entry in self.recent], (position.width, position.height)
        return pack_position(size, planes, to_move, last_moves, self.turn_number - count, stones_lost)

    def through(self, node: Node) -> Iterator["Walk"]:
        """Apply a node, yielding this walk at each position that the node produces."""
        size = self.position.width, self.position.height
        colors, player = placements(node, *size), player_to_move(node) or self.position.to_move
        if colors or player != self.position.to_move:
            self._restart(player, colors)
            yield self
        for player, move in moves(node, *size):
            self._play(player, move)
            if not self.position.finished and [entry.move for entry in self.recent[-2:]] != [PASS, PASS]:
                yield self

    def _history_entry(self, move: int) -> _HistoryEntry:
        return _HistoryEntry(self.position.board().tobytes(), self.position.stones_lost, move)

    def _play(self, player: int, move: int) -> None:
        number, before_ko = self.turn_number + 1, None
        if player != self.position.to_move or self.position.turn == MAX_MOVES:
            self._restart(player, {})
        elif not self.position.is_legal(move):
            # Perhaps a long cycle, which many rules allow. Only taking a ko straight back is wrong under them all.
            before_ko = self.recent[-1].board if self.recent and move != PASS else None
            self._restart(player, {})
        entry = self._history_entry(move)
        if legal := self.position.is_legal(move):
            self.position.play(move)
        if not legal or (before_ko and before_ko == self.position.board().tobytes()):
            raise BadSgf(f"move {number}, {to_gtp(move, self.position.height)}, is illegal")
        if not self.recent:
            self.white_began = player == WHITE and not any(entry.board)
        if move == PASS:
            self.passes = self.passes[0] + (player == BLACK), self.passes[1] + (player == WHITE)
        self.recent = (*self.recent, entry)[-HISTORY_MOVES:]

    def _restart(self, player: int, colors: dict[int, int]) -> None:
        old = self.position
        before = {move: color for color, move in old.stones()}
        stones = [(color, move) for move, color in (before | colors).items() if color != EMPTY]
        # The search uses the turn number as a measure of the game's progress, so set-up stones count toward it.
        turn = max(self.turn_number + (max(len(stones) - len(before), 0) + 1) // 2, len(stones))
        try:
            self.position = Position(
                old.width,
                old.height,
                _RULES,
                0,
                stones=stones,
                to_move=player,
                stones_lost=old.stones_lost,
                initial_turn_number=turn,
            )
        except ValueError as error:
            raise BadSgf(f"in its set-up, {error}") from None
        self.recent, self.passes, self.white_began = (), (0, 0), False


def walk_game(game: Tree) -> Iterator[Walk]:
    """Yield each unfinished position of a game, depth first. Raises `BadSgf` on reaching an invalid node.

    A walk changes in place, so use it before taking the next.
    """
    restore_fox_handicap(game)
    root = game.sequence[0]
    size = board_size(root)
    start = Walk(Position(*size, _RULES, 0, to_move=player_to_move(root) or BLACK))
    if not placements(root, *size):
        yield start
    waiting = [(game, start, False)]
    while waiting:
        tree, walk, is_shared = waiting.pop()
        if is_shared:
            walk = replace(walk, position=walk.position.copy())
        for node in tree.sequence:
            yield from walk.through(node)
        # The last variation needs no copy of the walk, since its siblings are done by then.
        waiting += [(child, walk, index > 0) for index, child in enumerate(reversed(tree.children))]
