"""The syntax of KataGo's `.cfg` files and overrides: `key = value`, comments, quotes and `@include`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from katafleet.common.errors import InputError
from katafleet.common.text import decode_text, split_lines
from katafleet.configs.presets import find_preset

MAX_BYTES = 1 << 20
"""The size limit for a config together with all the files that it includes."""
MAX_FILES = 32
MAX_KEYS = 5000
MAX_VALUE_LENGTH = 4096
"""The limit on every value but that of `extraPairs`, which may list each game of a long match."""

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))  # marks left by joined files, web pages and DOS
_SETTING = re.compile(r"([A-Za-z0-9_-]{1,100})\s*[=:\N{FULLWIDTH EQUALS SIGN}](.*)", re.DOTALL)
_INCLUDE = re.compile(r"@include(?=[\s=\"'])[\s=]*([^#]*).*", re.IGNORECASE)
_DOUBLE_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"\s*(?:#.*)?')
_OTHERWISE_QUOTED = re.compile(r"['“‘]([^'”’]*)['”’]\s*(?:#.*)?")  # noqa: RUF001 (the quotes of word processors)


class Entry(NamedTuple):
    """A key and its value as they were written, and the place where they were."""

    key: str
    value: str
    place: str

    def __str__(self) -> str:
        return f"{self.place}: {self.key} = {excerpt(self.value)}"


def plain_key(key: str) -> str:
    """Normalizes a key's spelling, so that `maxVisits`, `MAXVISITS` and `max_visits` are one key."""
    return key.lower().replace("_", "").replace("-", "")


def excerpt(text: str) -> str:
    """Shortens a user's text for a message, and replaces its control characters with `?`."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:60]) + "..." * (len(text) > 60)


def split_overrides(text: str) -> list[str]:
    """Splits KataGo's `-override-config` form, `a=1,b=2`. A piece with no `=` continues a list: `bSizes=7,9,a=1`."""
    overrides: list[str] = []
    for piece in text.split(","):
        if overrides and "=" not in piece and piece.strip():
            overrides[-1] += f",{piece}"
        elif piece.strip():
            overrides.append(piece.strip())
    return overrides


class Reader:
    """Collects entries by `plain_key`, later ones replacing earlier ones, and records each line that it cannot read."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.problems: list[str] = []
        self._files: set[Path] = set()
        self._bytes_left = MAX_BYTES

    def read_file(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                data = file.read(self._bytes_left + 1)
        except OSError as error:
            raise InputError(f"cannot read the config {path}: {error.strerror}") from None
        self._files.add(path.resolve())
        self._spend(len(data), str(path))
        self._read_lines(decode_text(data), str(path), path.parent)

    def read_text(self, text: str, label: str) -> None:
        """Reads a config from a string. It may come from a store, so it cannot include this machine's files."""
        self._spend(len(text), label)
        self._read_lines(text, label, None)

    def override(self, overrides: Sequence[str]) -> None:
        """Applies `KEY=VALUE` overrides. One with no value is kept as an empty entry, which unsets its key."""
        for override in overrides:
            try:
                entry = _entry(override.strip(), "override", comments=False)
            except ValueError as error:
                self.problems.append(f"override '{excerpt(override)}': {error}")
            else:
                self.entries[plain_key(entry.key)] = entry

    def _spend(self, size: int, label: str) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise InputError(f"{label} is too large: a config with its includes may have {MAX_BYTES >> 20} MiB")

    def _read_lines(self, text: str, label: str, folder: Path | None) -> None:
        if "\0" in text:
            raise InputError(f"{label} is not a text file: give a KataGo .cfg file, with one `key = value` a line")
        seen_here: dict[str, Entry] = {}
        for number, raw_line in enumerate(split_lines(text.translate(_INVISIBLE)), 1):
            line, place = raw_line.strip(), f"{label} line {number}"
            if not line or line.startswith("#"):
                continue
            try:
                if line.startswith("@"):
                    self._include(line, folder)
                else:
                    self._add(_entry(line, place, comments=True), seen_here)
            except ValueError as error:
                self.problems.append(f"{place}: '{excerpt(line)}': {error}")
            if len(self.entries) + len(self.problems) > MAX_KEYS:
                raise InputError(f"{label} is not a config: it has over {MAX_KEYS} keys and unreadable lines")

    def _add(self, entry: Entry, seen_here: dict[str, Entry]) -> None:
        if not entry.value:
            raise ValueError("the value is missing")
        key = plain_key(entry.key)
        first = seen_here.setdefault(key, entry)
        if first.value != entry.value:
            raise ValueError(f"{first.place} has already set this key, to {excerpt(first.value)}: remove one of them")
        self.entries[key] = entry

    def _include(self, line: str, folder: Path | None) -> None:
        match = _INCLUDE.fullmatch(line)
        name = match[1].strip().strip("'\"") if match else ""
        if not name:
            raise ValueError("the only directive is `@include FILE`")
        if folder is None:
            raise ValueError("only a config file can include another")
        path = find_config(name.replace("\\", "/"), folder)
        if path is None:
            raise ValueError(f"there is no such file in {folder}, and no such preset")
        if path.resolve() in self._files:
            raise ValueError("that file has already been read: includes may not repeat or form a circle")
        if len(self._files) >= MAX_FILES:
            raise ValueError(f"a config may be made of {MAX_FILES} files at most")
        self.read_file(path)


def find_config(name: str, folder: Path) -> Path | None:
    """Returns the file with that name, relative to `folder`, or else the preset with that name, or else None."""
    try:
        path = folder / Path(name).expanduser()
        if path.exists() and not path.is_dir():
            return path
    except (OSError, RuntimeError, ValueError):  # a name that is too long, or the home of an unknown user
        return None
    return find_preset(name)


def _entry(line: str, place: str, *, comments: bool) -> Entry:
    match = _SETTING.fullmatch(line)
    if not match:
        raise ValueError("expected `key = value`")
    value = match[2].strip()
    if value.startswith('"'):
        if not (quoted := _DOUBLE_QUOTED.fullmatch(value)):
            raise ValueError("a quoted value must end with a quote, and have only a comment after it")
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    elif quoted := _OTHERWISE_QUOTED.fullmatch(value):
        value = quoted[1]
    elif comments:
        value = value.partition("#")[0]
    if len(value := value.strip()) > MAX_VALUE_LENGTH and plain_key(match[1]) != "extrapairs":
        raise ValueError(f"a value may have {MAX_VALUE_LENGTH} characters at most")
    if re.search(r"[\0\r\n]", value) or value != value.translate(_INVISIBLE):
        raise ValueError("a value cannot hold line breaks or invisible characters")
    return Entry(match[1], value, place)
