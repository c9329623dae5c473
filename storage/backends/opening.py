"""Opens a store from its URL, and checks that it is safe to use."""

import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from katafleet.common.addresses import check_no_secret
from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.base import Store
from katafleet.storage.documents import Document, read_expected, wrap_blob
from katafleet.storage.errors import DamagedObject, NotThere, StoreRefused

_RACERS = 4


class _Format(Document):
    """Marks a folder or prefix as a store. Its header holds the format version."""


class _Identity(Document):
    """Distinguishes a store from all others. A store that lacks one gets it from its next writer."""

    uid: str


_MARKS: dict[str, type[Document]] = {keys.FORMAT: _Format, keys.IDENTITY: _Identity}


def connect(url: str) -> Store:
    """Returns a `Store` for any folder or `s3://bucket/prefix`, without making a request or checking its contents."""
    check_no_secret(url)
    if url.lower().startswith("s3://"):
        from katafleet.storage.backends.s3 import S3Store

        return S3Store(url)
    if not url.strip() or re.match(r"[A-Za-z][A-Za-z0-9+]*://|[sS]3:/", url):
        raise InputError(
            f"{url!r} is not a store: give a folder or s3://BUCKET/PREFIX, with any endpoint in AWS_ENDPOINT_URL"
        )
    root = user_path(url).absolute()
    if os.path.exists(root) and not root.is_dir():  # noqa: PTH110 (never raises: the first request names the fault)
        raise InputError(f"{url} is a file: give a folder or s3://BUCKET/PREFIX")
    return LocalStore(root)


def is_fleet_store(store: Store) -> bool:
    """True if the store has katafleet's format or identity file. Those that are found become its sentinels.

    This is a store's first request, so it raises `InputError` for a missing bucket, bad credentials or a newer format.
    """
    try:
        for key, kind in _MARKS.items():
            if (data := store.get_expected(key)) is not None:
                with suppress(DamagedObject):  # every other object has the format in its header too
                    kind.from_bytes(data, f"{store.url}/{key}")
                store.add_sentinel(key, data)
    except StoreRefused as error:
        raise InputError(str(error)) from error
    return bool(store.sentinels)


def open_store(url: str, *, create: bool = False) -> Store:
    """Opens a katafleet store. With `create`, creates it if needed, and checks that it is safe to write to.

    From then on, a store that is gone or has been replaced counts as an outage.
    """
    store = connect(url)
    present = is_fleet_store(store)
    if not create:
        if not present:
            raise NotThere(f"there is no katafleet store at {store.url}: give the --store of `run` or `serve`")
        return store
    try:
        _probe(store)
        if not store.exists(keys.IDENTITY):
            store.create(keys.IDENTITY, _Identity(uid=secrets.token_hex(16)).to_bytes())
        store.add_sentinel(keys.IDENTITY, read_expected(store, keys.IDENTITY))
        if store.get(keys.FORMAT) != (mark := _Format().to_bytes()):
            store.put(keys.FORMAT, mark)
    except StoreRefused as error:
        raise InputError(str(error)) from error
    if isinstance(store, LocalStore):
        store.remove_stale_scratch()
    return store


def _probe(store: Store) -> None:
    """Raises `InputError` unless exactly one of several racing create-only writes wins. Fencing depends on that."""
    key = keys.probe(secrets.token_hex(8))
    *racers, latecomer = (wrap_blob(bytes([number])) for number in range(_RACERS + 1))
    with ThreadPoolExecutor(_RACERS) as pool:
        won = list(pool.map(lambda data: store.create(key, data), racers))
    exclusive = (
        sum(won) == 1 and not store.create(key, latecomer) and store.get_expected(key) == racers[won.index(True)]
    )
    store.delete(key)
    if not exclusive:
        raise InputError(
            f"{store.url} lets a create-only write replace an object, so games could be doubled there. "
            "Use a store that honours If-None-Match on PUT, such as AWS S3 or MinIO, or a folder"
        )
