"""Model sources: what nets a file, a folder, an https URL or an S3 prefix offers, and what each is called."""

import os
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.paths import user_path
from katafleet.configs import RANDOM_NET_NAME
from katafleet.nn import DEFAULT_ARCHITECTURE, check_net_size, net_bytes, random_net
from katafleet.storage import Store, connect
from katafleet.storage.errors import StoreRefused

_SUFFIXES = (".bin.gz", ".bin", ".txt.gz", "model.txt")
HELD_SUFFIX = ".held"
"""A net is not offered while a file of its name and this suffix is beside it."""
_NAMELESS = re.compile(r"model\.(bin|txt)(\.gz)?", re.IGNORECASE)


@dataclass(frozen=True)
class Offer:
    """A net file that has not been read yet."""

    label: str
    """Where it is, with no secret in it."""
    name: str
    stamp: Hashable
    """Differs whenever the file does."""
    read: Callable[[], bytes]
    modified: float = 0.0
    size: int = 0
    """These two are not known of an https URL."""


def model_name(path: PurePosixPath) -> str:
    """As KataGo names a model: `NAME/model.bin.gz` is NAME, and any other file keeps its whole name."""
    name = (path.parent.name if _NAMELESS.fullmatch(path.name) else "") or path.name or "model"
    return f"{name}-net" if name.endswith(RANDOM_NET_NAME) and name != RANDOM_NET_NAME else name


def untrained_net_file(seed: int = 0) -> bytes:
    return net_bytes(random_net(DEFAULT_ARCHITECTURE, seed), compressed=False)


def absolute_source(source: str) -> str:
    """The form that means the same in any folder."""
    if re.match(r"(s3|https)://", source, re.IGNORECASE):
        return source
    if re.match(r"[A-Za-z][A-Za-z0-9+]*://", source) or not source.strip():
        raise InputError(f"{public_source(source)!r} is not a model source: give a file, a folder, https:// or s3://")
    return os.path.abspath(user_path(source))  # noqa: PTH100 (a link such as `latest` must stay a link)


def public_source(source: str) -> str:
    """Without the password or signature that a URL may hold."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", source) if re.match(r"https?://", source, re.IGNORECASE) else source


def open_source(source: str) -> Callable[[], list[Offer]]:
    """A function that lists the offers, newest first. It and `Offer.read` raise only `KatafleetError`."""
    if source.lower().startswith("https://"):
        return partial(_https_offers, source)
    if source.lower().startswith("s3://"):
        folder, _, name = source.rpartition("/")
        one_object = name.endswith(_SUFFIXES) and folder.count("/") >= 2
        return partial(_s3_offers, connect(folder), name) if one_object else partial(_s3_offers, connect(source), "")
    return partial(_local_offers, Path(source))


def _is_net(relative: PurePosixPath) -> bool:
    """Copying tools keep unfinished files under hidden names, and KataGo's scripts under names that end in .tmp."""
    unfinished = any(part.startswith(".") or part.endswith(".tmp") for part in relative.parts)
    return relative.name.endswith(_SUFFIXES) and not unfinished


def _not_held(names: Collection[str]) -> list[str]:
    held = {name.removesuffix(HELD_SUFFIX) for name in names if name.endswith(HELD_SUFFIX)}
    return [name for name in names if name.endswith(_SUFFIXES) and name not in held]


def age_rank(modified: float, path: str) -> tuple[float, str]:
    """Higher for a newer net. Times are often equal after a copy, and then the step count in the name is the guess."""
    return modified, re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _newest_first(offers: list[Offer]) -> list[Offer]:
    return sorted(offers, key=lambda offer: age_rank(offer.modified, offer.label), reverse=True)


def _local_offers(root: Path) -> list[Offer]:
    if not os.access(root, os.R_OK):
        problem = "cannot be read" if os.path.lexists(root) else "does not exist"
        raise InputError(f"the model source {root} {problem}: give a net file, or a folder of them")
    if root.is_dir():
        found = (Path(folder, name) for folder, _, names in os.walk(root) for name in _not_held(names))
        paths = [path for path in found if _is_net(PurePosixPath(path.relative_to(root))) and path.is_file()]
    elif root.is_file():
        paths = [root]
    else:
        raise InputError(f"the model source {root} is not an ordinary file or a folder")
    offers = []
    for path in paths:
        try:
            stat = path.stat()
        except OSError:  # moved away since it was listed
            continue
        stamp = (path, stat.st_mtime_ns, stat.st_size, stat.st_ino)
        name = model_name(PurePosixPath(path))
        offers.append(Offer(str(path), name, stamp, partial(_read, path), stat.st_mtime, stat.st_size))
    return _newest_first(offers)


def _read(path: Path) -> bytes:
    try:
        check_net_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"cannot read the net {path}: {error.strerror}") from None
    except OSError as error:
        raise KatafleetError(f"cannot read the net {path}: {error.strerror}") from None


def _s3_offers(bucket: Store, only: str) -> list[Offer]:
    try:
        listed = {entry.key: entry for entry in bucket.list(only)}
    except StoreRefused as error:
        raise InputError(str(error)) from None
    entries = [listed[key] for key in _not_held(listed) if (key == only if only else _is_net(PurePosixPath(key)))]
    if only and not entries:
        raise InputError(f"the model source {bucket.url}/{only} does not exist")

    def read(key: str, size: int, label: str) -> bytes:
        check_net_size(size, label)
        if (data := bucket.get(key)) is None:
            raise KatafleetError(f"{label} was deleted before it could be read")
        return data

    offers = []
    for entry in entries:
        label = f"{bucket.url}/{entry.key}"
        name, reader = model_name(PurePosixPath(label)), partial(read, entry.key, entry.size, label)
        offers.append(Offer(label, name, entry, reader, entry.modified, entry.size))
    return _newest_first(offers)


def _https_offers(url: str) -> list[Offer]:
    from katafleet.coordinator.nets.https import get  # urllib3 is slow to import

    label = public_source(url)
    with get(url, label) as (path, reply):  # not HEAD, which a signed URL does not allow. The body is left unread.
        stamp = (path, *map(reply.headers.get, ("ETag", "Last-Modified", "Content-Length")))

    def read() -> bytes:
        data = bytearray()
        with get(url, label) as (_, reply):
            check_net_size(reply.length_remaining or 0, label)
            for chunk in reply.stream(1 << 20, decode_content=False):
                data += chunk
                check_net_size(len(data), label)
        return bytes(data)

    return [Offer(label, model_name(PurePosixPath(unquote(urlsplit(url).path))), stamp, read)]
