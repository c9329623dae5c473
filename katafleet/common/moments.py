"""Reads the times that users give, as in `--since` and `--until`."""

import re
from datetime import datetime
from typing import TypeAlias

from katafleet.common import clock
from katafleet.common.errors import InputError

Moment: TypeAlias = datetime | float | str
"""A point in time. A number is seconds since 1970.

A string is such a number, a time such as `2026-03-01T14:00`, or an age such as `36h`.
"""

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_FIRST_NUMBER = 1e8
"""The smallest string of digits that is read as Unix time, in 1973.

A smaller one is more likely a date without its hyphens, or an age without its unit.
"""
DEFAULT_SPAN_SECONDS = 86_400


def limits_of(since: Moment | None, until: Moment | None) -> tuple[float | None, float | None]:
    """Return both in seconds since 1970. Raises `InputError` unless the first is before the second."""
    start = None if since is None else _seconds("--since", since)
    end = None if until is None else _seconds("--until", until)
    if start is not None and end is not None and start >= end:
        raise InputError(f"--since {since} is not before --until {until}: swap them")
    return start, end


def span_of(since: Moment | None, until: Moment | None) -> tuple[float, float]:
    """Like `limits_of`, but by default the span ends now, and is a day long."""
    start, end = limits_of(since, until)
    end = clock.now() if end is None else end
    return end - DEFAULT_SPAN_SECONDS if start is None else start, end


def _seconds(flag: str, moment: Moment) -> float:
    text = str(moment).strip()
    try:
        if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text):
            return clock.now() - float(age[1]) * _SECONDS[age[2]]
        if re.fullmatch(r"\d+(\.\d+)?", text) and (float(text) >= _FIRST_NUMBER or not isinstance(moment, str)):
            return float(text)
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{flag} is {text!r:.60}: give a time such as 2026-03-01T14:00 or 2026-03-01T14:00Z, or an age such as 36h"
        ) from None
