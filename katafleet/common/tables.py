"""Tables for people and for scripts alike."""

from collections.abc import Iterable, Sequence
from datetime import datetime


def time_text(seconds: float) -> str:
    """In this machine's zone, as `--since` and `--until` take it."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Names stay as they were typed, but for what a terminal would obey, and a row stays on one line."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("".join(letter if letter.isprintable() else "?" for letter in cell) for cell in row))
    lines = Console(width=10_000, markup=False, emoji=False).render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
