"""Computes pass-alive areas, seki and the score.

Pass-alive chains are found by Benson's algorithm, https://senseis.xmp.net/?BensonsAlgorithm. For one player, a *region*
is a connected set of points without that player's stones. It is *vital* to a chain that touches all its empty points,
and *sound* while every chain around it may still be alive. A chain lives if two sound regions are vital to it.
"""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.board import ALL_BITS, chain_liberties, count_neighbors, to_frame, touches_chain
from katafleet.worker.go.coordinates import BLACK, EMPTY, PASS, SIDE, WHITE
from katafleet.worker.go.records import (
    FIRST_POINT,
    NO_POINT,
    POINTS,
    STEPS,
    WALL,
    Board,
    PositionRecord,
    Region,
    Scratch,
)
from katafleet.worker.go.rules import GROUP_TAX, NO_TAX
from katafleet.worker.jit import inner


@inner
def _find_regions(board: Board, player: int, suicide_legal: bool, scratch: Scratch) -> int:
    """Fill `scratch.regions`, `scratch.queue` and `scratch.vital_regions`. Returns the number of regions."""
    color, queue, seen = board.color, scratch.queue, scratch.seen
    for point in range(POINTS):
        seen[point] = (color[point] == player) | (color[point] == WALL)
        scratch.vital_regions[point] = 0
    count = end = 0
    for origin in range(FIRST_POINT, board.end):
        if seen[origin] | color[origin]:
            continue
        region = scratch.regions[count]
        count += 1
        start = cursor = end
        queue[end] = origin
        end += 1
        seen[origin] = True
        colors_met = EMPTY
        while cursor < end:
            point = queue[cursor]
            cursor += 1
            colors_met |= color[point]
            for step in STEPS:
                # Writing first and keeping the point only if it is new avoids a branch that cannot be predicted.
                queue[end] = point + step
                end += 1 - seen[point + step]
                seen[point + step] = True
        region.start, region.end, region.sound, region.has_stones = start, end, True, colors_met != EMPTY

        for side in range(4):
            neighbor = origin + STEPS[side]
            chain = board.head[neighbor]
            vital = color[neighbor] == player
            for earlier in range(side):
                vital &= region.vital_to[earlier] != chain
            cursor = start + 1
            while vital and cursor < end:
                # With suicide, the opponent's stones in the region could turn into empty points.
                point = queue[cursor]
                vital = touches_chain(board, point, chain) or not (suicide_legal or color[point] == EMPTY)
                cursor += 1
            region.vital_to[side] = chain if vital else NO_POINT
            scratch.vital_regions[chain] += vital
    return count


@inner
def _borders_killable_chain(board: Board, player: int, region: Region, scratch: Scratch) -> bool:
    """Whether the region touches one of the player's chains that has fewer than two vital regions."""
    for index in range(region.start, region.end):
        for step in STEPS:
            neighbor = scratch.queue[index] + step
            if board.color[neighbor] == player and scratch.vital_regions[board.head[neighbor]] < 2:
                return True
    return False


@inner
def _is_too_small_to_live_in(board: Board, player: int, region: Region, scratch: Scratch) -> bool:
    """Whether an invader has no room for two eyes, which must be at points that touch none of the player's stones."""
    room = 0
    for index in range(region.start, region.end):
        room += count_neighbors(board, scratch.queue[index], player) == 0
        if room == 2:
            return False
    return True


@inner
def _claim_area(board: Board, player: int, suicide_legal: bool, whole: bool, scratch: Scratch) -> None:
    """Run Benson's algorithm for one player, and mark that player's points in `scratch.area`."""
    count = _find_regions(board, player, suicide_legal, scratch)
    changed = True
    while changed:
        changed = False
        for index in range(count):
            region = scratch.regions[index]
            if region.sound and _borders_killable_chain(board, player, region, scratch):
                region.sound = False
                changed = True
                for side in range(4):
                    scratch.vital_regions[region.vital_to[side]] -= 1

    area = scratch.area
    for index in range(count):
        region = scratch.regions[index]
        if region.end - region.start == board.area:
            return  # the player has no stones
        surrounded = whole and not region.has_stones
        certain = region.sound and (surrounded or _is_too_small_to_live_in(board, player, region, scratch))
        if certain or surrounded:
            for member in range(region.start, region.end):
                point = scratch.queue[member]
                # Points surrounded only by dead stones belong to the player in whose territory those stones lie.
                if certain or area[point] == EMPTY:
                    area[point] = player
    for point in range(FIRST_POINT, board.end):
        alive = scratch.vital_regions[board.head[point]] >= 2
        if alive | (whole & (board.color[point] == player) & (area[point] == EMPTY)):
            area[point] = player


@inner
def find_area(pos: PositionRecord, whole: bool, scratch: Scratch) -> None:
    """Fill `scratch.area` with the pass-alive stones and territory.

    With `whole`, add every other stone, and every empty region that only one colour surrounds.
    """
    for point in range(POINTS):
        scratch.area[point] = EMPTY
    for player in range(BLACK, WHITE + 1):
        _claim_area(pos.board, player, pos.suicide_legal or pos.pass_alive_under_suicide_rules, whole, scratch)


@inner
def find_independent_life(board: Board, scratch: Scratch) -> int:
    """Copy to `scratch.independent` the groups of a whole `scratch.area` that are not in seki.

    A group counts as in seki if it touches a neutral point or has a chain in atari. Returns how many more independent
    groups White has than Black.
    """
    color, area, queue, seen = board.color, scratch.area, scratch.queue, scratch.seen
    for point in range(POINTS):
        seen[point] = area[point] == EMPTY
        scratch.independent[point] = EMPTY
    white_surplus = 0
    for origin in range(FIRST_POINT, board.end):
        if seen[origin]:
            continue
        owner = area[origin]
        queue[0] = origin
        seen[origin] = True
        cursor, end = 0, 1
        seki = False
        while cursor < end:
            point = queue[cursor]
            cursor += 1
            seki |= (color[point] == owner) & (chain_liberties(board, point) == 1)
            for step in STEPS:
                neighbor = point + step
                seki |= (color[neighbor] | area[neighbor]) == EMPTY
                joins = (area[neighbor] == owner) & (seen[neighbor] == 0)
                queue[end] = neighbor
                end += joins
                seen[neighbor] |= joins
        if not seki:
            white_surplus += 1 if owner == WHITE else -1
            for member in range(end):
                scratch.independent[queue[member]] = owner
    return white_surplus


@inner
def leaves_out_last_liberties(pos: PositionRecord) -> bool:
    """Whether KataGo 1.18's `excludeTerritoryAdjacentToAtari` applies. It needs territory scoring with no tax."""
    return pos.exclude_territory_adjacent_to_atari & pos.territory_scoring & (pos.tax_rule == NO_TAX)


@inner
def _is_last_liberty(board: Board, point: int, player: int) -> bool:
    found = False
    for step in STEPS:
        found |= (board.color[point + step] == player) & (chain_liberties(board, point + step) == 1)
    return found


@inner
def count_board(pos: PositionRecord, scratch: Scratch) -> int:
    """Fill `scratch.owner` with the points that score under the rules. Returns White's lead on the board, after tax."""
    find_area(pos, True, scratch)
    taxed, territory = pos.tax_rule != NO_TAX, pos.territory_scoring
    white_groups = find_independent_life(pos.board, scratch) if taxed or territory else 0
    # Outside independent life, a stone played in the second encore scores nothing, since playing it cost no point.
    all_stones_count = pos.encore_phase < 2
    strict = leaves_out_last_liberties(pos)
    white_lead = -2 * white_groups if pos.tax_rule == GROUP_TAX else 0
    for point in range(FIRST_POINT, pos.board.end):
        color, owner = pos.board.color[point], scratch.area[point]
        if taxed or territory:
            stone_counts = (color != WALL) & (all_stones_count | (pos.second_encore_color[point] == color))
            if scratch.independent[point] == EMPTY and (taxed or owner == color):
                owner = color * (stone_counts & (territory | (owner == color)))
        if strict and color == EMPTY and owner != EMPTY and _is_last_liberty(pos.board, point, owner):
            owner = EMPTY
        scratch.owner[point] = owner
        white_lead += (owner == WHITE) - (owner == BLACK)
    return white_lead


@inner
def white_score(pos: PositionRecord, scratch: Scratch) -> float:
    """Return White's points minus Black's if the game were scored now. An untaken button goes to the player to move."""
    button = (0.5 if pos.to_move == WHITE else -0.5) * pos.has_button
    return count_board(pos, scratch) + pos.white_bonus + button + pos.komi


@inner
def by_move(board: Board, by_point: NDArray[np.int8], grid: NDArray[np.uint8]) -> None:
    """Copy an array indexed by point [POINTS] to `grid`, which is indexed by move [MOVES]."""
    to_frame(board, by_point, ALL_BITS, SIDE, grid)
    grid[PASS] = EMPTY


@inner
def pass_alive_area(pos: PositionRecord, scratch: Scratch, area: NDArray[np.uint8]) -> None:
    """Write to `area` [MOVES] the colour that keeps each point even if it only ever passes, or EMPTY."""
    find_area(pos, False, scratch)
    by_move(pos.board, scratch.area, area)


@inner
def is_all_pass_alive(pos: PositionRecord, scratch: Scratch) -> bool:
    """Whether every point of the board is in one player's pass-alive area."""
    # A fast exit: most positions have two adjacent points that touch no stone, which is enough room to live in.
    board, was_open = pos.board, False
    for point in range(FIRST_POINT, board.end):
        is_open = board.color[point] == EMPTY and (
            count_neighbors(board, point, BLACK) + count_neighbors(board, point, WHITE) == 0
        )
        if is_open and was_open:
            return False
        was_open = is_open
    find_area(pos, False, scratch)
    owned = 0
    for point in range(FIRST_POINT, board.end):
        owned += scratch.area[point] != EMPTY
    return owned == board.area
