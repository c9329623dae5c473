"""Colours, moves, and their notation in GTP and SGF.

A move is `y * 19 + x` whatever the board's size, with y = 0 the top row. On a 9x9 board:

    point          move   GTP    SGF
    top left          0   A9     aa
    top right         8   J9     ia
    bottom left     152   A1     ai
    pass            361   pass   (empty)
"""

import re
from string import ascii_lowercase

EMPTY, BLACK, WHITE = 0, 1, 2

MIN_SIDE = 2
SIDE = 19
PASS = SIDE * SIDE
MOVES = PASS + 1
NO_MOVE = -1

GTP_COLUMNS = "ABCDEFGHJKLMNOPQRST"
_GTP_POINT = re.compile(r"([A-HJ-Z])([0-9]{1,2})")


def move_at(x: int, y: int) -> int:
    return y * SIDE + x


def to_gtp(move: int, height: int) -> str:
    y, x = divmod(move, SIDE)
    return "pass" if move == PASS else f"{GTP_COLUMNS[x]}{height - y}"


def from_gtp(text: str, width: int, height: int) -> int:
    """Parse a point such as D4, or pass, in any letter case. Raises ValueError if it is not on the board."""
    spelling = text.strip().upper()
    if spelling == "PASS":
        return PASS
    match = _GTP_POINT.fullmatch(spelling)
    if not match:
        raise ValueError(f"{text[:20]!r} is not a point such as D4 (there is no column I), nor pass")
    x, y = GTP_COLUMNS.find(match[1]), height - int(match[2])
    if not (0 <= x < width and 0 <= y < height):
        raise ValueError(f"{spelling} is off the {width}x{height} board")
    return move_at(x, y)


def to_sgf(move: int) -> str:
    y, x = divmod(move, SIDE)
    return "" if move == PASS else ascii_lowercase[x] + ascii_lowercase[y]
