"""Reads ladders, with the same results as KataGo's input features.

The *prey* is the chain being chased. The attacker may only fill one of its two liberties. The defender may extend, or
capture a neighbouring chain. The prey escapes with three liberties, or if catching it would depend on a ko. It counts
as caught once a line has as many moves as one and a half times the board's area.

One thing differs on purpose. When extending is itself one of several captures, KataGo may judge the extension by the
liberties at another of them, depending on the order in which the stones were played. Here a verdict depends on the
board alone, so it can be cached.
"""

import numpy as np

from katafleet.worker.go.board import (
    chain_liberties,
    copy_board,
    count_neighbors,
    is_suicide,
    ko_victim,
    opponent,
    place_stone,
)
from katafleet.worker.go.coordinates import EMPTY
from katafleet.worker.go.keys import BAN_KEYS
from katafleet.worker.go.records import (
    BITMAP_WORDS,
    FIRST_POINT,
    NO_POINT,
    STEPS,
    STRIDE,
    Board,
    LadderBranch,
    LadderMemoEntry,
    Scratch,
)
from katafleet.worker.jit import inner

NODE_BUDGET = 25_000
"""A prey that is not caught within this many moves, over all variations, counts as free."""

# Verdicts, which are returned in place of a number of moves to try.
_CAUGHT = -1
_FREE = -2


@inner
def _are_adjacent(first: int, second: int) -> bool:
    return (abs(first - second) == 1) | (abs(first - second) == STRIDE)


@inner
def _find_liberty(board: Board, stone: int, other_than: int) -> int:
    """Return a liberty of the stone's chain that is not `other_than`, or NO_POINT."""
    for _ in range(board.size[board.head[stone]]):
        for step in STEPS:
            if board.color[stone + step] == EMPTY and stone + step != other_than:
                return stone + step
        stone = board.next[stone]
    return NO_POINT


@inner
def _add_move(branch: LadderBranch, count: int, point: int) -> int:
    """Append a point to the first `count` of `branch.moves`, unless it is among them. Returns the new count."""
    for index in range(count):
        if branch.moves[index] == point:
            return count
    branch.moves[count] = point
    return count + 1


@inner
def _list_captures(branch: LadderBranch, prey: int) -> int:
    """Fill `branch.moves` with the moves that capture a chain next to the prey, and return their number."""
    board = branch.board
    attacker = opponent(board.color[prey])
    count = 0
    stone = prey
    for _ in range(board.size[board.head[prey]]):
        for step in STEPS:
            if (board.color[stone + step] == attacker) & (chain_liberties(board, stone + step) == 1):
                count = _add_move(branch, count, _find_liberty(board, stone + step, NO_POINT))
        stone = board.next[stone]
    return count


@inner
def _has_sure_way_out(board: Board, exit_point: int, empty_sides: int, defender: int) -> bool:
    """Whether extending at `exit_point` is certain to give three liberties.

    Each side on which it captures gives one. To those it adds either the empty sides or one friendly chain's other
    liberties, but not both, since they may overlap.
    """
    freed, others = 0, empty_sides
    for step in STEPS:
        if board.color[exit_point + step] == defender:
            others = max(others, chain_liberties(board, exit_point + step) - 1)
        elif board.color[exit_point + step] == opponent(defender):
            freed += chain_liberties(board, exit_point + step) == 1
    return freed + others >= 3


@inner
def _may_leave_atari(board: Board, exit_point: int, defender: int) -> bool:
    """Whether extending at `exit_point` might give two liberties. It sums the four sides and ignores overlaps."""
    max_liberties = 0
    for step in STEPS:
        color, chain = board.color[exit_point + step], board.head[exit_point + step]
        spare = board.liberties[chain] - 1
        captured = board.size[chain] * ((color == opponent(defender)) & (spare == 0))
        max_liberties += (color == EMPTY) + spare * (color == defender) + captured
    return max_liberties >= 2


@inner
def _list_defences(branch: LadderBranch, prey: int) -> int:
    """Fill `branch.moves` and return their number, or return a verdict if it is already certain, as it usually is."""
    board = branch.board
    if chain_liberties(board, prey) > 1 or board.ko != NO_POINT:
        return _FREE
    defender, exit_point = board.color[prey], _find_liberty(board, prey, NO_POINT)
    empty_sides = count_neighbors(board, exit_point, EMPTY)
    if _has_sure_way_out(board, exit_point, empty_sides, defender):
        return _FREE
    count = _add_move(branch, _list_captures(branch, prey), exit_point)
    return count if count > 1 or empty_sides > 1 or _may_leave_atari(board, exit_point, defender) else _CAUGHT


@inner
def _is_dead_end_ko(board: Board, mouth: int, defender: int, spare: Board) -> bool:
    """Whether the attacker can take a ko here, and connecting it would gain the defender nothing."""
    if ko_victim(board, mouth, opponent(defender)) == NO_POINT:
        return False
    copy_board(spare, board)
    place_stone(spare, mouth, defender)
    return chain_liberties(spare, mouth) <= 2


@inner
def _liberty_gain(board: Board, point: int, defender: int) -> int:
    """Estimate twice the number of liberties that the defender would gain by playing here."""
    gain = 2 * count_neighbors(board, point, EMPTY)
    for step in STEPS:
        if board.color[point + step] == defender:
            gain += max(0, 2 * chain_liberties(board, point + step) - 3)
    return gain


@inner
def _list_attacks(branch: LadderBranch, prey: int, spare: Board) -> int:
    """Fill `branch.moves`, the likelier move first. Returns their number, or a verdict."""
    board = branch.board
    liberties = chain_liberties(board, prey)
    if liberties != 2:
        return _CAUGHT if liberties < 2 else _FREE
    defender = board.color[prey]
    first = _find_liberty(board, prey, NO_POINT)
    second = _find_liberty(board, prey, first)

    # In a double ko the defender is put back in atari for ever.
    double_ko = _is_dead_end_ko(board, first, defender, spare) and _is_dead_end_ko(board, second, defender, spare)
    if double_ko and _list_captures(branch, prey) == 0:
        return _CAUGHT

    if _liberty_gain(board, second, defender) > _liberty_gain(board, first, defender):
        first, second = second, first
    # Each attack leaves the other liberty to the defender, and is useless if three empty points lie beyond that.
    adjacent = _are_adjacent(first, second)
    count = 0
    for _ in range(2):
        if adjacent or count_neighbors(board, second, EMPTY) < 3:
            branch.moves[count] = first
            count += 1
        first, second = second, first
    return count


@inner
def _may_play(board: Board, point: int, player: int) -> bool:
    return point != board.ko and not is_suicide(board, point, player)


@inner
def is_caught(prey: int, budget: int, scratch: Scratch) -> bool:
    """Whether the chain in atari at `prey` on `scratch.branches[0].board` dies even if the defender moves first.

    This overwrites that board, because moves are never undone. The last move of a list is played in place, and any
    other on a copy of the board one level up, so a ladder without side branches is read on a single board.
    """
    branches = scratch.branches
    root = branches[0].board
    root.ko = NO_POINT  # the defender is assumed to win a ko that has already started
    defender = root.color[prey]
    depth_cap = root.area * 3 // 2
    level = depth = 0
    while True:
        branch = branches[level]
        if depth >= depth_cap:
            count = _CAUGHT
        elif depth & 1:
            count = _list_attacks(branch, prey, branches[level + 1].board)
        else:
            count = _list_defences(branch, prey)
        branch.depth, branch.tried, branch.count = depth, 0, count

        # Find the next move to try, going back down the levels as they are decided.
        while True:
            attacking = branch.depth & 1 == 1
            player = opponent(defender) if attacking else defender
            if branch.tried < branch.count:
                point = branch.moves[branch.tried]
                branch.tried += 1
                if _may_play(branch.board, point, player):
                    break
                continue
            caught = branch.count == _CAUGHT if branch.count < 0 else not attacking
            if level == 0:
                return caught
            level -= 1
            branch = branches[level]
            if caught == (branch.depth & 1 == 1):
                branch.count = _CAUGHT if caught else _FREE

        budget -= 1
        if budget <= 0:
            return False
        depth = branch.depth + 1
        if branch.tried < branch.count:
            level += 1
            copy_board(branches[level].board, branch.board)
        place_stone(branches[level].board, point, player)


@inner
def _is_worth_reading(board: Board, attack: int, exit_point: int, hunter: int) -> bool:
    """Whether the attack is legal and leaves the prey fewer than three empty points beyond its other liberty."""
    room = count_neighbors(board, exit_point, EMPTY) - _are_adjacent(attack, exit_point)
    return room < 3 and _may_play(board, attack, hunter)


@inner
def memo_key(board_hash: np.uint64, ko: int) -> np.uint64:
    key: np.uint64 = board_hash ^ BAN_KEYS[ko]
    return key


@inner
def memo_entry(key: np.uint64, scratch: Scratch) -> LadderMemoEntry:
    """Return the memo entry that this key maps to. It may hold another key's result."""
    return scratch.ladder_memo[key & scratch.ladder_memo_mask]


@inner
def read_ladders(board: Board, attacker: int, attack_bit: int, scratch: Scratch) -> None:
    """Record in the memo every chain with one or two liberties that a ladder catches.

    Also set `attack_bit` in `scratch.planes` where `attacker` can start such a ladder. If `attacker` is EMPTY, no
    points are marked.
    """
    key = memo_key(board.hash, board.ko)
    entry = memo_entry(key, scratch)
    entry.key = key
    for word in range(BITMAP_WORDS):
        entry.caught[word] = 0
    trial = scratch.branches[0].board
    for prey in range(FIRST_POINT, board.end):
        if (board.head[prey] != prey) | (board.liberties[prey] > 2):
            continue
        hunter = opponent(board.color[prey])
        attack = _find_liberty(board, prey, NO_POINT)
        exit_point = _find_liberty(board, prey, attack)
        in_atari = exit_point == NO_POINT
        caught = False
        for _ in range(board.liberties[prey]):
            if in_atari or _is_worth_reading(board, attack, exit_point, hunter):
                if trial.hash != board.hash:  # many verdicts need no move, and leave the last copy as it was
                    copy_board(trial, board)
                if not in_atari:
                    place_stone(trial, attack, hunter)
                if is_caught(prey, NODE_BUDGET, scratch):
                    caught = True
                    if in_atari or hunter != attacker:
                        break
                    scratch.planes[attack] |= attack_bit
            attack, exit_point = exit_point, attack
        if caught:
            stone = prey
            for _ in range(board.size[prey]):
                entry.caught[stone >> 6] |= np.uint64(1 << (stone & 63))
                stone = board.next[stone]
