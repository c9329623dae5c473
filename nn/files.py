"""Atomic file writes, so that a reader, such as a process that watches for nets, never sees a partial file."""

import os
import secrets
from pathlib import Path

from katafleet.common.errors import InputError


def write_atomically(path: Path, data: bytes) -> None:
    temporary = path.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_user_file(path: Path, data: bytes, *, overwrite: bool) -> None:
    """Write atomically to a path that a user typed, creating missing folders. Failures raise `InputError`."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file: name the file to write")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: name another file, or pass --force to replace it")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
