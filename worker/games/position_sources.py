"""The files with start positions, in folders or under `s3://` prefixes, and what was wrong with them."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from katafleet.common.errors import InputError
from katafleet.storage import Store, StoreUnavailable, connect

FAULTS_NAMED = 5


class NoSuchFolder(InputError):
    """This machine lacks it, which others may not."""


class PositionFile(NamedTuple):
    """`open` raises `OSError` if it cannot be read."""

    name: str
    open: Callable[[], BinaryIO]


class Faults:
    """Counts what is skipped, and names the first few."""

    def __init__(self) -> None:
        self.count, self._first = 0, ""

    def note(self, place: str, reason: str) -> None:
        self.count += 1
        if self.count <= FAULTS_NAMED:
            self._first += f"\n  {place}: {reason}"

    def __str__(self) -> str:
        return self._first


def find_files(key: str, folders: Sequence[str], suffixes: tuple[str, ...], most_bytes: int) -> list[PositionFile]:
    """To any depth, and in the same order on every machine. `key` is the config's, for messages."""
    found = []
    for folder in folders:
        try:
            files = (_in_bucket if "://" in folder else _in_folder)(folder, most_bytes)
            found += sorted((it for it in files if it.name.lower().endswith(suffixes)), key=lambda it: it.name)
        except OSError as error:
            kind = NoSuchFolder if isinstance(error, FileNotFoundError) else InputError
            raise kind(f"{key}: cannot read the folder {error.filename}: {error.strerror}") from None
        except (InputError, StoreUnavailable) as error:
            raise InputError(f"{key}: {error}") from None
    return found


def _in_folder(folder: str, most_bytes: int) -> Iterator[PositionFile]:
    def refuse(error: OSError) -> None:
        raise error

    def open_file(path: Path) -> BinaryIO:
        _require_fits(path.is_file() and path.stat().st_size <= most_bytes, most_bytes)
        return path.open("rb")

    for parent, _, names in os.walk(folder, onerror=refuse):
        for name in names:
            yield PositionFile(str(path := Path(parent, name)), partial(open_file, path))


def _in_bucket(url: str, most_bytes: int) -> Iterator[PositionFile]:
    def open_object(store: Store, key: str, size: int) -> BinaryIO:
        _require_fits(size <= most_bytes, most_bytes)
        return io.BytesIO(store.get_expected(key) or b"")

    store = connect(url)
    for entry in store.list():
        yield PositionFile(f"{store.url}/{entry.key}", partial(open_object, store, entry.key, entry.size))


def _require_fits(fits: bool, most_bytes: int) -> None:
    if not fits:
        raise OSError(0, f"it is not a plain file of at most {most_bytes >> 20:,} MiB")
