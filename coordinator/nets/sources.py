"""Model sources: lists and names the nets at a file, a folder, an https URL or an S3 prefix."""

import os
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from katafleet.common.addresses import check_no_secret, public_address
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.paths import user_path
from katafleet.configs import RANDOM_NET_NAME
from katafleet.nn import DEFAULT_ARCHITECTURE, check_net_size, net_bytes, random_net
from katafleet.storage import Store, connect
from katafleet.storage.backends.local import refresh_folder
from katafleet.storage.errors import StoreRefused
from katafleet.storage.records.job import TRAINER_SOURCE

_SUFFIXES = (".bin.gz", ".bin", ".txt.gz", "model.txt")
HELD_SUFFIX = ".held"
"""A net is ignored while a marker file with its name plus this suffix is beside it."""
_NAMELESS = re.compile(r"model\.(bin|txt)(\.gz)?", re.IGNORECASE)


@dataclass(frozen=True)
class SourceFile:
    """A net file at a model source, listed but not yet read."""

    label: str
    """Its path or URL, without credentials."""
    name: str
    fingerprint: Hashable
    """A value that changes whenever the file does."""
    read: Callable[[], bytes]
    modified: float = 0.0
    size: int = 0
    """`modified` and `size` are 0 for an https URL."""


def model_name(path: PurePosixPath) -> str:
    """Return a net's name as KataGo does: `NAME/model.bin.gz` is NAME, and any other file keeps its whole name."""
    name = (path.parent.name if _NAMELESS.fullmatch(path.name) else "") or path.name or "model"
    name = name.encode(errors="replace").decode()  # a file's name need not be valid Unicode, but a stored one must
    return f"{name}-net" if name.endswith(RANDOM_NET_NAME) and name != RANDOM_NET_NAME else name


def untrained_net_file(seed: int = 0) -> bytes:
    """Return the file of a randomly initialised net of the default architecture."""
    return net_bytes(random_net(DEFAULT_ARCHITECTURE, seed), compressed=False)


def absolute_source(source: str) -> str:
    """Return a path in absolute form, or a supported URL unchanged. Raises `InputError` for anything else."""
    check_no_secret(source)
    if source == TRAINER_SOURCE or re.match(r"(s3|https)://", source, re.IGNORECASE):
        return source
    if re.match(r"[A-Za-z][A-Za-z0-9+]*://", source) or not source.strip():
        raise InputError(f"{source!r} is not a model source: give a file, a folder, https:// or s3://")
    return os.path.abspath(user_path(source))  # noqa: PTH100 (a symlink such as `latest` must not be resolved)


def open_source(source: str) -> Callable[[], list[SourceFile]]:
    """Return a function that lists the source's net files, newest first.

    Both it and `SourceFile.read` raise only `KatafleetError`.
    """
    if source == TRAINER_SOURCE:
        raise InputError(f"{source} is only for a selfplay job's --model: give a file, folder or URL")
    if source.lower().startswith("https://"):
        return partial(_https_files, source)
    if source.lower().startswith("s3://"):
        folder, _, name = source.rpartition("/")
        one_object = name.endswith(_SUFFIXES) and folder.count("/") >= 2
        return partial(_s3_files, connect(folder), name) if one_object else partial(_s3_files, connect(source), "")
    return partial(_local_files, Path(source))


def is_net_file(relative: PurePosixPath) -> bool:
    """Return whether a path names a complete net file.

    Copying tools give unfinished files hidden names, and KataGo's scripts give them names that end in .tmp.
    """
    unfinished = any(part.startswith(".") or part.endswith(".tmp") for part in relative.parts)
    return relative.name.endswith(_SUFFIXES) and not unfinished


def _not_held(names: Collection[str]) -> list[str]:
    held = {name.removesuffix(HELD_SUFFIX) for name in names if name.endswith(HELD_SUFFIX)}
    return [name for name in names if name.endswith(_SUFFIXES) and name not in held]


def age_rank(modified: float, path: str) -> tuple[float, str]:
    """Return a sort key that is higher for a newer net.

    Modification times are often equal after a copy, so ties are broken by the numbers in the path, such as steps.
    """
    return modified, re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _newest_first(files: list[SourceFile]) -> list[SourceFile]:
    return sorted(files, key=lambda file: age_rank(file.modified, file.label), reverse=True)


def _local_files(root: Path) -> list[SourceFile]:
    refresh_folder(str(root.parent))  # on NFS, the source may just have been created or replaced
    if not os.access(root, os.R_OK):
        problem = "cannot be read" if os.path.lexists(root) else "does not exist"
        raise InputError(f"the model source {root} {problem}: give a net file, or a folder of them")
    if root.is_dir():
        found = (Path(folder, name) for folder, _, names in os.walk(root) for name in _not_held(names))
        paths = [path for path in found if is_net_file(PurePosixPath(path.relative_to(root))) and path.is_file()]
    elif root.is_file():
        paths = [root]
    else:
        raise InputError(f"the model source {root} is not an ordinary file or a folder")
    files = []
    for path in paths:
        try:
            stat = path.stat()
        except OSError:  # moved away since it was listed
            continue
        fingerprint = (path, stat.st_mtime_ns, stat.st_size, stat.st_ino)
        name = model_name(PurePosixPath(path))
        files.append(SourceFile(str(path), name, fingerprint, partial(_read, path), stat.st_mtime, stat.st_size))
    return _newest_first(files)


def _read(path: Path) -> bytes:
    try:
        check_net_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"cannot read the net {path}: {error.strerror}") from None
    except OSError as error:
        raise KatafleetError(f"cannot read the net {path}: {error.strerror}") from None


def _s3_files(bucket: Store, only: str) -> list[SourceFile]:
    try:
        listed = {entry.key: entry for entry in bucket.list(only)}
    except StoreRefused as error:
        raise InputError(str(error)) from None
    entries = [listed[key] for key in _not_held(listed) if (key == only if only else is_net_file(PurePosixPath(key)))]
    if only and not entries:
        raise InputError(f"the model source {bucket.url}/{only} does not exist")

    def read(key: str, size: int, label: str) -> bytes:
        check_net_size(size, label)
        if (data := bucket.get(key)) is None:
            raise KatafleetError(f"{label} was deleted before it could be read")
        return data

    files = []
    for entry in entries:
        label = f"{bucket.url}/{entry.key}"
        name, reader = model_name(PurePosixPath(label)), partial(read, entry.key, entry.size, label)
        files.append(SourceFile(label, name, entry, reader, entry.modified, entry.size))
    return _newest_first(files)


def _https_files(url: str) -> list[SourceFile]:
    from katafleet.coordinator.nets.https import get  # urllib3 is slow to import

    label = public_address(url)
    with get(url, label) as (path, reply):  # not HEAD, which a signed URL does not allow. The body is left unread.
        fingerprint = (path, *map(reply.headers.get, ("ETag", "Last-Modified", "Content-Length")))

    def read() -> bytes:
        data = bytearray()
        with get(url, label) as (_, reply):
            check_net_size(reply.length_remaining or 0, label)
            for chunk in reply.stream(1 << 20, decode_content=False):
                data += chunk
                check_net_size(len(data), label)
        return bytes(data)

    return [SourceFile(label, model_name(PurePosixPath(unquote(urlsplit(url).path))), fingerprint, read)]
