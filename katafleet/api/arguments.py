"""Defaults, limits and checks for arguments, shared by the API and the commands' options."""

import operator
import os
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from katafleet.common.errors import InputError
from katafleet.coordinator.jobs.options import JobOptions

Location: TypeAlias = str | os.PathLike[str]
"""A path, a URL or a preset's name."""
Configs: TypeAlias = Location | Sequence[Location]
"""A config file or a preset, or several, of which the later ones override the earlier."""

MAX_SEED = 2**63 - 1
MAX_PRIORITY = 1_000_000
MAX_WORKERS = 10_000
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


def job_options(**given: Any) -> JobOptions:
    """Validate the API's arguments about a job, which have the names of `JobOptions`, and return them as plain data."""
    ranges = {"priority": (-MAX_PRIORITY, MAX_PRIORITY), "seed": (0, MAX_SEED)}
    for name, value in given.items():
        if name == "overrides":
            given[name] = override_texts(value)
        elif value is None or (name in ("gate", "anchor") and value is False):
            continue
        elif name in ("config", "gate", "rate_config"):
            paths = [value] if isinstance(value, str | os.PathLike) else value
            given[name] = [os.fspath(path) for path in paths] or None
        elif name in ("model", "anchor"):
            given[name] = os.fspath(value)
        elif name in ranges or (name in ("games", "rows", "rows_per_net", "gpus") and value != "all"):
            given[name] = whole_number(f"--{name.replace('_', '-')}", value, ranges.get(name))
    return JobOptions(**given)
