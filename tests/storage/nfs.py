"""A model of what NFS clients remember of names, put under the `os` calls that reach one folder.

A client remembers each name that it did not find, at any depth of a path, and each file that `stat` found. It forgets
a folder's names when it opens and reads that folder, and one name when it changes that name itself. Nothing expires,
which is how a minute looks to a test.
"""

import errno
import os
import stat
from contextlib import contextmanager


def _parent(path):
    return path.rpartition("/")[0]


class Nfs:
    def __init__(self, export, monkeypatch):
        self._export, self._clients, self._cache = str(export), {}, None
        self._real_stat, self._real_scandir = os.stat, os.scandir
        for name in ("open", "unlink", "utime", "mkdir"):
            monkeypatch.setattr(os, name, self._on_one_name(getattr(os, name), name))
        for name in ("link", "replace"):
            monkeypatch.setattr(os, name, self._on_two_names(getattr(os, name)))
        monkeypatch.setattr(os, "stat", self._stat)
        monkeypatch.setattr(os, "access", self._access)
        monkeypatch.setattr(os, "scandir", self._scandir)

    @contextmanager
    def on(self, node):
        """Makes the block's calls on this node. Calls outside any block go straight to the server."""
        self._cache = self._clients.setdefault(node, {})
        try:
            yield
        finally:
            self._cache = None

    def _path(self, name, folder=None):
        """The absolute path, or None if the call does not go through a client."""
        if isinstance(name, int):
            name, folder = "", name
        start = "" if folder is None else os.readlink(f"/proc/self/fd/{folder}") + "/"  # noqa: PTH115 (pathlib is slow)
        path = os.path.normpath(f"{start}{name}")
        return path if self._cache is not None and path.startswith(self._export) else None

    def _look_up(self, path):
        if len(path) > len(self._export):
            self._look_up(_parent(path))
        if path not in self._cache and not self._exists(path):
            self._cache[path] = None
        if self._cache.get(path, True) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def _exists(self, path):
        try:
            return bool(self._real_stat(path))
        except FileNotFoundError:
            return False

    def _on_one_name(self, real, kind):
        def call(name, *arguments, dir_fd=None, **options):
            if path := self._path(name, dir_fd):
                creates = kind == "mkdir" or (kind == "open" and arguments[0] & os.O_CREAT)
                self._look_up(_parent(path) if creates else path)
                self._cache.pop(path, None)
            return real(name, *arguments, dir_fd=dir_fd, **options)

        return call

    def _on_two_names(self, real):
        def call(source, target, *, src_dir_fd=None, dst_dir_fd=None):
            if (old := self._path(source, src_dir_fd)) and (new := self._path(target, dst_dir_fd)):
                self._look_up(old)
                self._look_up(_parent(new))
                real(source, target, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
                self._cache.pop(old, None)
                self._cache.pop(new, None)
            else:
                real(source, target, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

        return call

    def _stat(self, name, *, dir_fd=None, **options):
        if not (path := self._path(name, dir_fd)):
            return self._real_stat(name, dir_fd=dir_fd, **options)
        self._look_up(path)
        found = self._cache.get(path) or self._real_stat(path, **options)
        return self._cache.setdefault(path, found) if stat.S_ISREG(found.st_mode) else found

    def _access(self, name, mode, *, dir_fd=None):
        try:
            return bool(self._stat(name, dir_fd=dir_fd))
        except OSError:
            return False

    def _scandir(self, name):
        if folder := self._path(name):
            if not isinstance(name, int):
                self._look_up(folder)
            for path in [path for path in self._cache if _parent(path) == folder]:
                del self._cache[path]
        return self._real_scandir(name)
