"""Formats plain-text tables and times that both people and scripts can read."""

import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime

_LINE_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
"""The bidirectional classes of the characters that reorder the rest of a line."""


def time_text(seconds: float) -> str:
    """Format a Unix time as ISO 8601 in the local time zone, which `--since` and `--until` accept."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format an aligned table with one line for each row. Cells are verbatim, but control characters become `?`."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain_line, row))
    lines = Console(width=10_000, markup=False, emoji=False).render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def plain_line(text: str) -> str:
    """Return the text with `?` in place of its control characters."""
    return "".join("?" if _is_control(letter) else letter for letter in text)


def _is_control(letter: str) -> bool:
    """Return whether a character could break a line or steer a terminal. Wide spaces and joiners belong to names."""
    return unicodedata.category(letter) in ("Cc", "Zl", "Zp") or unicodedata.bidirectional(letter) in _LINE_CONTROLS
