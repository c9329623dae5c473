"""A store in a folder."""

import errno
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storage import keys
from storage.base import Entry, Store
from storage.errors import StoreRefused, StoreUnavailable

_ABSENT = (FileNotFoundError, NotADirectoryError)
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTSUP, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_STALE_SECONDS = 24 * 3600


class LocalStore(Store):
    """Writes go to a scratch file, reach the disk, and then get their name by `rename` or, if exclusive, `link`."""

    def __init__(self, root: Path, scratch: str = keys.SCRATCH) -> None:
        self.root = root
        self.url = str(root)
        self._scratch = root / scratch

    def get(self, key: str) -> bytes | None:
        with self._trying("read", key), suppress(*_ABSENT):
            return (self.root / key).read_bytes()
        return None

    def exists(self, key: str) -> bool:
        with self._trying("read", key):
            return (self.root / key).is_file()

    def put(self, key: str, data: bytes, modified: float | None = None) -> None:
        with self._trying("write", key), self._written(data) as scratch:
            self._rename(scratch, self.root / key, modified)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        target = self.root / key
        with self._trying("write", key), self._written(data) as scratch:
            _make_folder(target.parent)
            try:
                target.hardlink_to(scratch)
            except FileExistsError:
                return False
            finally:
                # After a refusal too: the caller may act on the winner's file, which must then survive a power cut.
                _flush_folder(target.parent)
        return True

    def move(self, source: str, target: str, modified: float) -> bool:
        with self._trying("write", target):
            try:
                self._rename(self.root / source, self.root / target, modified)
            except FileNotFoundError:
                if (self.root / source).exists():
                    raise
                return False
        return True

    def delete(self, key: str) -> None:
        with self._trying("delete", key):
            (self.root / key).unlink(missing_ok=True)

    def list(self, folder: str = "") -> Iterator[Entry]:
        for entry in self._scan(folder):
            with self._trying("list", folder), suppress(FileNotFoundError):  # deleted since the folder was read
                if entry.is_dir():
                    yield from self.list(f"{folder}{entry.name}/")
                else:
                    stat = entry.stat()
                    yield Entry(folder + entry.name, stat.st_size, stat.st_mtime)

    def folders(self, folder: str = "") -> Iterator[str]:
        return (f"{folder}{entry.name}/" for entry in self._scan(folder) if entry.is_dir())

    def _scan(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with self._trying("list", folder), suppress(*_ABSENT), os.scandir(self.root / folder) as entries:
            # A store is often a whole volume, whose lost+found only root may read.
            yield from (entry for entry in entries if entry.name != "lost+found")

    def remove_stale_scratch(self) -> None:
        """Delete what killed writers left. A live writer that loses its file fails that one write and repeats it."""
        for path in self._scratch.glob("*"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _STALE_SECONDS:
                    path.unlink()

    @contextmanager
    def _written(self, data: bytes) -> Iterator[Path]:
        _make_folder(self._scratch)
        path = self._scratch / secrets.token_hex(12)
        try:
            with path.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _rename(self, source: Path, target: Path, modified: float | None) -> None:
        _make_folder(target.parent)
        if modified is not None:
            # Only a file's owner may set its time. Another user's file keeps the time of its writing, which is close.
            with suppress(PermissionError):
                os.utime(source, (modified, modified))
        source.replace(target)
        _flush_folder(target.parent)

    @contextmanager
    def _trying(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot {verb} {self.root / key}: {error.strerror or error}"
            if error.errno in _REFUSALS:
                raise StoreRefused(f"{message}. Use a folder that you can write to and that has hard links") from error
            raise StoreUnavailable(message) from error


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        if not folder.parent.exists():
            _make_folder(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir()
        _flush_folder(folder.parent)


def _flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have nothing to flush
            raise
    finally:
        os.close(descriptor)
