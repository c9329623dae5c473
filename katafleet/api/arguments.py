"""Defaults, limits and checks for arguments, shared by the API and the commands' options."""

import operator
import os
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from katafleet.common.errors import InputError

Location: TypeAlias = str | os.PathLike[str]
"""A path, a URL or a preset's name."""

MAX_SEED = 2**63 - 1
MAX_PRIORITY = 1_000_000
MAX_WORKERS = 10_000
GATE_WIN_PROP = 0.5
RATE_SHARE = 0.05
JOIN_ROWS = 20_000
MAX_JOIN_ROWS = 500_000
"""The largest joined file. KataGo's shuffler holds a whole file in memory, at 8 kB a row."""


def override_texts(overrides: object) -> list[str]:
    """Return config overrides as a list of strings.

    A single string or a dict raises `InputError`, since it would be read letter by letter, or key by key.
    """
    if isinstance(overrides, Sequence) and not isinstance(overrides, str):
        return list(map(str, overrides))
    raise InputError(f'overrides is {overrides!r:.80}: give a list of texts, such as ["maxVisits=200"]')


def whole_number(flag: str, value: object, within: tuple[int, int] | None = None) -> int | None:
    """Validate an integer argument, which may be NumPy's, and return it as an `int`. None is returned unchanged.

    `within` is the inclusive range. Like all of the API's errors, these name the command-line flag.
    """
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise InputError(f"{flag} is {value!r}: give a whole number")
    number = operator.index(value)
    if within and not within[0] <= number <= within[1]:
        raise InputError(f"{flag} is {number}: give a number from {within[0]:,} to {within[1]:,}")
    return number
