"""From a URL to a store that is known to be fit for use."""

import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

from configs.errors import InputError
from configs.paths import user_path
from storage import keys
from storage.base import Store
from storage.documents import Document, wrap_blob
from storage.errors import StoreRefused
from storage.local import LocalStore

_RACERS = 4


class _Format(Document):
    """Marks a store. Its header holds the format version."""


def connect(url: str) -> Store:
    """Any folder or `s3://bucket/prefix`, with no request made and nothing checked."""
    if url.lower().startswith("s3://"):
        from storage.s3 import S3Store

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
    """Also the first request, so this is where a missing bucket, wrong credentials or a newer format are refused."""
    try:
        return _Format.find(store, keys.FORMAT) is not None
    except StoreRefused as error:
        raise InputError(str(error)) from error


def open_store(url: str, *, create: bool = False) -> Store:
    """A katafleet store. With `create`, make it if need be, and check that it is safe to write to."""
    store = connect(url)
    present = is_fleet_store(store)
    if not create:
        if not present:
            raise InputError(f"there is no katafleet store at {store.url}: give the --store of `run` or `serve`")
        return store
    try:
        _probe(store)
        if not present:
            store.create(keys.FORMAT, _Format().to_bytes())
    except StoreRefused as error:
        raise InputError(str(error)) from error
    if isinstance(store, LocalStore):
        store.remove_stale_scratch()
    return store


def _probe(store: Store) -> None:
    """Exactly one of several racing create-only writes must win. Fencing rests on that alone."""
    key = keys.probe(secrets.token_hex(8))
    *racers, latecomer = (wrap_blob(bytes([number])) for number in range(_RACERS + 1))
    with ThreadPoolExecutor(_RACERS) as pool:
        won = list(pool.map(lambda data: store.create(key, data), racers))
    exclusive = sum(won) == 1 and not store.create(key, latecomer) and store.get(key) == racers[won.index(True)]
    store.delete(key)
    if not exclusive:
        raise InputError(
            f"{store.url} lets a create-only write replace an object, so games could be doubled there. "
            "Use a store that honours If-None-Match on PUT, such as AWS S3 or MinIO, or a folder"
        )
