"""The few operations that a folder and an S3 bucket have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from katafleet.storage import keys
from katafleet.storage.errors import StoreUnavailable

MAX_ATTEMPTS = 3
"""How many times an object that should exist is requested before it counts as missing."""
_MAX_SENTINELS = 2


@dataclass(frozen=True)
class Entry:
    """One object in a listing."""

    key: str
    size: int
    modified: float
    """The modification time, in seconds since 1970. On S3 it is too coarse to order writes by."""


class Store(ABC):
    """A key-value store in which each object is written atomically.

    Keys use `/` and are relative to `url`. Every method is thread-safe and may raise `StoreUnavailable`. Any single
    "not found" may be false, so it must never be the only reason for a deletion or a final decision.
    """

    url: str
    sentinels: tuple[tuple[str, bytes], ...] = ()
    """The keys and contents of objects that never change, which identify this store.

    If none of them is found, the store is gone or has been replaced, and that counts as an outage.
    """

    def add_sentinel(self, key: str, data: bytes) -> None:
        """Remembers an object that identifies this store.

        The first two are kept, so that losing one is not an outage. `format.json` is the same in every store, so it is
        dropped as soon as another sentinel is added.
        """
        distinctive = {old: content for old, content in self.sentinels if old != keys.FORMAT}
        self.sentinels = tuple((distinctive | {key: data}).items())[:_MAX_SENTINELS]

    def _check_sentinels(self, read: Callable[[str], bytes | None]) -> None:
        sentinels = self.sentinels
        if sentinels and not any(read(key) == data for _ in range(MAX_ATTEMPTS) for key, data in sentinels):
            key = sentinels[0][0]
            what = "is gone" if read(key) is None else "has been replaced by another"
            raise StoreUnavailable(
                f"the store at {self.url} {what}, going by its {key}: mount it again, or put it back"
            )

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """Returns the object's content, or None if there is no such object."""

    def get_start(self, key: str, size: int) -> bytes | None:
        """Like `get`, but reads at most `size` bytes, so that an object that has grown cannot exhaust the memory."""
        return data[:size] if (data := self.get(key)) else data

    def get_expected(self, key: str, max_size: int | None = None) -> bytes | None:
        """Like `get`, but retries, for an object that should exist. Raises `StoreUnavailable` if the store is gone.

        It reads at most one byte more than `max_size`.
        """
        read = self.get if max_size is None else partial(self.get_start, size=max_size + 1)
        for _ in range(MAX_ATTEMPTS - 1):
            if (data := read(key)) is not None:
                return data
        self._check_sentinels(self.get)
        return read(key)

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Writes an object durably, replacing any existing one."""

    def create(self, key: str, data: bytes) -> bool:
        """Writes an object only if the key is absent. Returns whether the key now holds `data`.

        A write whose reply was lost is refused when it is retried, so after a refusal the stored content is compared.
        """
        if self.put_if_absent(key, data):
            return True
        if (found := self.get_expected(key)) is None:
            raise StoreUnavailable(f"{self.url}/{key} cannot be written because it exists, and yet is not found")
        return found == data

    @abstractmethod
    def put_if_absent(self, key: str, data: bytes) -> bool:
        """Writes an object only if the key is absent. Returns False if the write was refused."""

    @abstractmethod
    def move(self, source: str, target: str, modified: float) -> bool:
        """Renames an object and, on a disk, sets its modification time. Returns False if `source` is not found.

        The source is deleted only once the target is known to exist.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Removes the object, if there is one."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Yields every object under `folder`, at any depth and in any order. `folder` is empty or ends in `/`."""

    @abstractmethod
    def folders(self, folder: str = "") -> Iterator[str]:
        """Yields the folders directly in `folder`, each as a prefix that ends in `/`."""
