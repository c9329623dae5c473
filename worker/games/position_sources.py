"""Finds the files with start positions, in folders or under `s3://` prefixes, and tracks what was skipped."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from katafleet.common.errors import InputError
from katafleet.storage import Store, StoreUnavailable, connect

MAX_FAULTS_LISTED = 5


class NoSuchFolder(InputError):
    """A folder of start positions does not exist on this machine."""


class PositionFile(NamedTuple):
    """A file's name and a function that opens it. That raises `OSError` if the file cannot be read."""

    name: str
    open: Callable[[], BinaryIO]


class Faults:
    """Counts the files, lines and games that are skipped. Its string lists the first few, with their reasons."""

    def __init__(self) -> None:
        self.count, self._first = 0, ""

    def note(self, place: str, reason: str) -> None:
        self.count += 1
        if self.count <= MAX_FAULTS_LISTED:
            self._first += f"\n  {place}: {reason}"

    def __str__(self) -> str:
        return self._first


def find_files(key: str, folders: Sequence[str], suffixes: tuple[str, ...], max_bytes: int) -> list[PositionFile]:
    """List the files with these suffixes under `folders`, recursively, in the same order on every machine.

    `key` is the config key that names the folders, for error messages.
    """
    found = []
    for folder in folders:
        try:
            files = (_in_bucket if "://" in folder else _in_folder)(folder, max_bytes)
            found += sorted((it for it in files if it.name.lower().endswith(suffixes)), key=lambda it: it.name)
        except OSError as error:
            kind = NoSuchFolder if isinstance(error, FileNotFoundError) else InputError
            raise kind(f"{key}: cannot read the folder {error.filename}: {error.strerror}") from None
        except (InputError, StoreUnavailable) as error:
            raise InputError(f"{key}: {error}") from None
    return found


def _in_folder(folder: str, max_bytes: int) -> Iterator[PositionFile]:
    def refuse(error: OSError) -> None:
        raise error

    def open_file(path: Path) -> BinaryIO:
        _require_fits(path.is_file() and path.stat().st_size <= max_bytes, max_bytes)
        return path.open("rb")

    for parent, _, names in os.walk(folder, onerror=refuse):
        for name in names:
            yield PositionFile(str(path := Path(parent, name)), partial(open_file, path))


def _in_bucket(url: str, max_bytes: int) -> Iterator[PositionFile]:
    def open_object(store: Store, key: str, size: int) -> BinaryIO:
        _require_fits(size <= max_bytes, max_bytes)
        return io.BytesIO(store.get_expected(key) or b"")

    store = connect(url)
    for entry in store.list():
        yield PositionFile(f"{store.url}/{entry.key}", partial(open_object, store, entry.key, entry.size))


def _require_fits(fits: bool, max_bytes: int) -> None:
    if not fits:
        raise OSError(0, f"it is not a plain file of at most {max_bytes >> 20:,} MiB")
