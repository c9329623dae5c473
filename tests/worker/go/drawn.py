"""Helpers for writing boards and moves as text. On a board, X is Black and O is White."""

from string import ascii_lowercase

import numpy as np

from katafleet.worker.go import PASS, Position, Rules, from_gtp, move_at, to_gtp


def drawn(picture, rules=None, komi=0, moves="", **options):
    rows = picture.split()
    stones = [(".XO".index(c), move_at(x, y)) for y, row in enumerate(rows) for x, c in enumerate(row) if c != "."]
    return played(Position(len(rows[0]), len(rows), rules or Rules(), komi, stones=stones, **options), moves)


def move(position, name):
    return from_gtp(name, position.width, position.height)


def from_sgf(text):
    """Parse an SGF point such as dd. Both the empty text and tt are a pass."""
    return PASS if text in ("", "tt") else move_at(*map(ascii_lowercase.index, text))


def played(position, moves):
    for name in moves.split():
        position.play(move(position, name))
    return position


def picture(grid):
    return " ".join("".join(".XO"[color] for color in row) for row in grid.tolist())


def marked(position, plane):
    """The names of the points that are set in a feature plane."""
    planes, _ = position.features(19)
    return {to_gtp(point, position.height) for point in np.flatnonzero(planes >> plane & 1)}
