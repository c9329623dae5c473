"""Repairs SGF records from the Fox server, which leaves out the handicap stones."""

import re

from katafleet.common.sgf import Node, Tree

_CORNERS = (b"dp", b"pd", b"dd", b"pp")
_WEST_AND_EAST, _NORTH_AND_SOUTH = (b"dj", b"pj"), (b"jd", b"jp")
_CENTRE = b"jj"
_FIRST_YEAR_OF_WEST_AND_EAST = 2018
"""Before this year, Fox put the fifth and sixth stones north and south."""


def restore_fox_handicap(game: Tree) -> None:
    """Add the missing handicap stones to the root node of a Fox game. Other games are left unchanged."""
    root = game.sequence[0]
    if len(game.sequence) < 2 or "W" not in game.sequence[1] or root.keys() & {"AB", "AW", "AE", "B", "W"}:
        return
    count = re.fullmatch(rb"[2-9]", root.get("HA", [b""])[0])
    if count and root.get("SZ") == [b"19"] and _is_from_fox(root):
        root["AB"] = _stones(int(count[0]), root.get("DT", [b""])[0])


def _is_from_fox(root: Node) -> bool:
    """Whether Fox wrote the record. Its older ones name only GNU Go, but have an empty GN, unlike GNU Go's."""
    programs = root.get("AP", [])
    return b"foxwq" in programs or (b"gnugo:3.8" in programs and root.get("GN") == [b""])


def _stones(count: int, date: bytes) -> list[bytes]:
    has_centre = count > len(_CORNERS) and count % 2
    day = re.fullmatch(rb"(\d{4})-\d\d-\d\d", date)
    is_old = day and int(day[1]) < _FIRST_YEAR_OF_WEST_AND_EAST
    sides = _NORTH_AND_SOUTH + _WEST_AND_EAST if is_old else _WEST_AND_EAST + _NORTH_AND_SOUTH
    return [*(_CORNERS + sides)[: count - has_centre], *[_CENTRE] * has_centre]
