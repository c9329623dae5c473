"""From a URL to a store that is known to be fit for use."""

import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Document, read_expected, wrap_blob
from katafleet.storage.errors import DamagedObject, NotThere, StoreRefused, StoreUnavailable
from katafleet.storage.job_record import Job
from katafleet.storage.jobs import Jobs
from katafleet.storage.local import LocalStore

_RACERS = 4


class _Format(Document):
    """Marks a store. Its header holds the format version."""


class _Identity(Document):
    """Tells a store from any other. One that was made without it gets it from its next writer."""

    uid: str


_MARKS: dict[str, type[Document]] = {keys.FORMAT: _Format, keys.IDENTITY: _Identity}


def connect(url: str) -> Store:
    """Any folder or `s3://bucket/prefix`, with no request made and nothing checked."""
    if url.lower().startswith("s3://"):
        from katafleet.storage.s3 import S3Store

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
        for key, kind in _MARKS.items():
            if (data := store.get_expected(key)) is not None:
                with suppress(DamagedObject):  # every other object has the format in its header too
                    kind.from_bytes(data, f"{store.url}/{key}")
                store.add_sentinel(key, data)
    except StoreRefused as error:
        raise InputError(str(error)) from error
    return bool(store.sentinels)


def open_store(url: str, *, create: bool = False) -> Store:
    """A katafleet store. With `create`, make it if need be, and check that it is safe to write to.

    From here on it is an outage if the store is gone or another is in its place.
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


def open_job(url: str, job_id: int, uid: str = "") -> tuple[Store, Job]:
    """For a worker. Given the job's `uid`, it is an outage and not a mistake if `url` does not hold that job."""
    if not uid:
        store = open_store(url)
        return store, Jobs(store).get(job_id)
    try:
        store, job = open_job(url, job_id)
    except NotThere as error:
        raise StoreUnavailable(f"the store at {url} is gone, or is another: mount it again, or put it back") from error
    except InputError as error:
        if not isinstance(error.__cause__, StoreRefused):
            raise
        raise StoreUnavailable(str(error)) from error
    if job.uid != uid:
        raise StoreUnavailable(f"the store at {url} has been replaced by another: mount it again, or put it back")
    return store, job


def _probe(store: Store) -> None:
    """Exactly one of several racing create-only writes must win. Fencing rests on that alone."""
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
