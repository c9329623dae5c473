"""Reads the board's size, the set-up stones and the moves from the nodes of an SGF game."""

import re
from collections.abc import Iterator

from katafleet.common.sgf import BadSgf, Node
from katafleet.worker.go import BLACK, EMPTY, MIN_SIDE, PASS, SIDE, WHITE, move_at


def board_size(root: Node) -> tuple[int, int]:
    """Return the board's width and height. Raises `BadSgf` if the game is not Go or the size is unsupported."""
    if root.get("GM", [b"1"])[0] not in (b"1", b""):
        raise BadSgf("it is not a game of Go")
    size = re.fullmatch(rb"(\d{1,3})(?:[:x](\d{1,3}))?", root.get("SZ", [b"19"])[0])
    width, height = (int(size[1]), int(size[2] or size[1])) if size else (0, 0)
    if not (MIN_SIDE <= width <= SIDE and MIN_SIDE <= height <= SIDE):
        raise BadSgf(f"its board size is not from {MIN_SIDE} to {SIDE}")
    return width, height


def player_to_move(node: Node) -> int | None:
    """The player that the node's PL property names, or None."""
    players = {b"b": BLACK, b"black": BLACK, b"1": BLACK, b"w": WHITE, b"white": WHITE, b"2": WHITE}
    return players.get(node.get("PL", [b""])[0])


def placements(node: Node, width: int, height: int) -> dict[int, int]:
    """Map each point that the node sets up to its colour, or to EMPTY."""
    colors: dict[int, int] = {}
    for name, color in (("AB", BLACK), ("AW", WHITE), ("AE", EMPTY)):
        for value in filter(None, node.get(name, ())):
            first, _, last = value.partition(b":")
            (left, top), (right, bottom) = _point(first, width, height), _point(last or first, width, height)
            for y in range(min(top, bottom), max(top, bottom) + 1):
                for x in range(min(left, right), max(left, right) + 1):
                    if colors.setdefault(move_at(x, y), color) != color:
                        raise BadSgf("it sets up one point in two ways")
    return colors


def moves(node: Node, width: int, height: int) -> Iterator[tuple[int, int]]:
    """Yield the node's (player, move) pairs. Only a few unusual files have more than one in a node."""
    for name in filter({"B", "W"}.__contains__, node):
        for value in node[name]:
            move = PASS if value in (b"", b"tt", b"pass") else move_at(*_point(value, width, height))
            yield (BLACK if name == "B" else WHITE), move


def _point(value: bytes, width: int, height: int) -> tuple[int, int]:
    x, y = (letter - ord("a") for letter in value) if len(value) == 2 else (-1, -1)
    if not (0 <= x < width and 0 <= y < height):
        raise BadSgf(f"it names a point that is not on the board, {value[:10].decode('latin-1')!a}")
    return x, y
