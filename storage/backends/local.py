"""A store in a folder."""

import errno
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TypeVar, cast

from katafleet.storage import keys
from katafleet.storage.base import Entry, Store
from katafleet.storage.errors import StoreRefused, StoreUnavailable

_Result = TypeVar("_Result")

_ABSENT = (FileNotFoundError, NotADirectoryError)
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTSUP, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_STALE_SECONDS = 24 * 3600


class LocalStore(Store):
    """A store in a local or mounted folder.

    A write goes to a scratch file, is flushed, and then gets its name by `rename` or, if it is create-only, by `link`.
    Each call opens the root, checks that it is still this store, and works relative to that descriptor. So even if the
    volume is unmounted in the middle of a call, the bare mount point is never read or written.

    No "not found" is believed until `refresh_folder` has made an NFS client ask its server.
    """

    def __init__(self, root: Path, scratch: str = keys.SCRATCH) -> None:
        self.root = root
        self.url = str(root)
        self._scratch = scratch

    def get(self, key: str) -> bytes | None:
        with self._opened("read", key) as root:
            return None if root is None else _read(root, key)

    def get_start(self, key: str, size: int) -> bytes | None:
        with self._opened("read", key) as root:
            return None if root is None else _read(root, key, size)

    def exists(self, key: str) -> bool:
        with self._opened("read", key) as root:
            return root is not None and _is_file(root, key)

    def put(self, key: str, data: bytes, modified: float | None = None) -> None:
        with self._written(key, data) as (root, scratch):
            _rename(root, scratch, key, modified)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with self._written(key, data) as (root, scratch):
            _make_folder(root, _parent(key))
            try:
                os.link(scratch, key, src_dir_fd=root, dst_dir_fd=root)
            except FileExistsError:
                return False
            finally:
                # After a refusal too: the caller may act on the winner's file, which must then survive a power cut.
                _flush_folder(root, _parent(key))
        return True

    def move(self, source: str, target: str, modified: float) -> bool:
        with self._opened("write", target) as root:
            if root is None:
                return False
            try:
                _despite_cached_miss(root, source, partial(_rename, root, source, target, modified))
            except FileNotFoundError:
                if _is_file(root, source):
                    raise
                return False
        return True

    def delete(self, key: str) -> None:
        with self._opened("delete", key) as root, suppress(FileNotFoundError):
            if root is not None:
                _despite_cached_miss(root, key, partial(os.unlink, key, dir_fd=root))

    def list(self, folder: str = "") -> Iterator[Entry]:
        with self._opened("list", folder) as root:
            if root is not None:
                yield from _walk(root, folder)

    def folders(self, folder: str = "") -> Iterator[str]:
        with self._opened("list", folder) as root:
            if root is not None:
                yield from (f"{folder}{entry.name}/" for entry in _scan(root, folder) if entry.is_dir())

    def remove_stale_scratch(self) -> None:
        """Deletes old scratch files of killed writers. A live writer that loses its file just retries that write."""
        with suppress(StoreUnavailable):
            for entry in self.list(self._scratch):
                if entry.modified < time.time() - _STALE_SECONDS:
                    self.delete(entry.key)

    @contextmanager
    def _written(self, key: str, data: bytes) -> Iterator[tuple[int, str]]:
        """Yields the root's descriptor and the key of a flushed scratch file that holds `data`."""
        with self._opened("write", key, make=True) as root:
            assert root is not None
            _make_folder(root, self._scratch)
            scratch = self._scratch + secrets.token_hex(12)
            try:
                with _open(root, scratch, "xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                yield root, scratch
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(scratch, dir_fd=root)

    @contextmanager
    def _opened(self, verb: str, key: str, make: bool = False) -> Iterator[int | None]:
        """Yields the root's descriptor, or None if the folder does not exist and was never seen as a store."""
        root = None
        try:
            if make and not self.sentinels:
                _make_folder(None, self.url)
            with suppress(*(() if make and not self.sentinels else _ABSENT)):
                root = _open_folder(None, self.url)
            self._check_sentinels(lambda sentinel: None if root is None else _read(root, sentinel))
            yield root
        except OSError as error:
            message = f"cannot {verb} {self.root / key}: {error.strerror or error}"
            if error.errno in _REFUSALS:
                raise StoreRefused(f"{message}. Use a folder that you can write to and that has hard links") from error
            raise StoreUnavailable(message) from error
        finally:
            if root is not None:
                os.close(root)


def refresh_folder(folder: str, root: int | None = None) -> None:
    """Makes an NFS client drop what it wrongly remembers of the names in a folder, which is relative to `root`.

    A client trusts an earlier lookup, even a failed one, for up to a minute. Opening and reading the folder makes it
    ask the server whether the folder has changed. Any error is left for the caller's own request to meet.
    """
    with suppress(OSError), _folder(root, folder) as descriptor, os.scandir(descriptor) as entries:
        next(entries, None)


def _despite_cached_miss(root: int | None, key: str, request: Callable[[], _Result]) -> _Result:
    """Makes a request about `key`, and repeats it on a refreshed folder if the key is not found."""
    try:
        return request()
    except FileNotFoundError:
        if (parent := _parent(key)) == key:
            raise
        refresh_folder(parent, root)
        return request()


def _parent(key: str) -> str:
    return str(PurePosixPath(key).parent)


def _open(root: int, key: str, mode: str) -> BinaryIO:
    return cast("BinaryIO", open(key, mode, opener=partial(os.open, mode=0o666, dir_fd=root)))


def _read(root: int, key: str, max_size: int | None = None) -> bytes | None:
    with suppress(*_ABSENT), _despite_cached_miss(root, key, partial(_open, root, key, "rb")) as file:
        return file.read(-1 if max_size is None else min(max_size, os.fstat(file.fileno()).st_size))
    return None


def _is_file(root: int, key: str) -> bool:
    refresh_folder(_parent(key), root)  # unlike `open`, `stat` would also trust a hit on a file that has since gone
    with suppress(*_ABSENT):
        return stat.S_ISREG(os.stat(key, dir_fd=root).st_mode)
    return False


def _scan(root: int, folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(*_ABSENT), _folder(root, folder or ".") as descriptor, os.scandir(descriptor) as entries:
        # A store is often a whole volume, whose lost+found only root may read.
        yield from (entry for entry in entries if entry.name != "lost+found")


def _walk(root: int, folder: str) -> Iterator[Entry]:
    for entry in _scan(root, folder):
        with suppress(FileNotFoundError):  # deleted since the folder was read
            if entry.is_dir():
                yield from _walk(root, f"{folder}{entry.name}/")
            else:
                found = entry.stat()
                yield Entry(folder + entry.name, found.st_size, found.st_mtime)


def _rename(root: int, source: str, target: str, modified: float | None) -> None:
    _make_folder(root, _parent(target))
    if modified is not None:
        # Only a file's owner may set its time. Another user's file keeps the time of its writing, which is close.
        with suppress(PermissionError):
            os.utime(source, (modified, modified), dir_fd=root)
    os.replace(source, target, src_dir_fd=root, dst_dir_fd=root)
    _flush_folder(root, _parent(target))


def _make_folder(root: int | None, folder: str) -> None:
    if not os.access(folder, os.F_OK, dir_fd=root):
        if (parent := _parent(folder)) != folder:
            _make_folder(root, parent)
        with suppress(FileExistsError):
            os.mkdir(folder, dir_fd=root)
        _flush_folder(root, parent)


def _flush_folder(root: int | None, folder: str) -> None:
    with _folder(root, folder) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have nothing to flush
                raise


@contextmanager
def _folder(root: int | None, folder: str) -> Iterator[int]:
    descriptor = _open_folder(root, folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_folder(root: int | None, folder: str) -> int:
    return _despite_cached_miss(root, folder, partial(os.open, folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=root))
