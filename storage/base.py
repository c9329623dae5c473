"""The few operations that a folder and an S3 bucket have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from katafleet.storage import keys
from katafleet.storage.errors import StoreUnavailable

ASKS = 3
"""How often the store is asked for something that ought to be there, before it counts as missing."""
_MAX_SENTINELS = 2


@dataclass(frozen=True)
class Entry:
    """One object in a listing."""

    key: str
    size: int
    modified: float
    """Seconds since 1970. Too coarse on S3 to order writes by."""


class Store(ABC):
    """Objects by key, each written whole or not at all.

    Keys use `/` and are relative to `url`. Every method is thread-safe and may raise `StoreUnavailable`.
    Any one answer of "not found" may be false, so nothing may be deleted or decided for good because of one.
    """

    url: str
    sentinels: tuple[tuple[str, bytes], ...] = ()
    """Objects that never change. Where none of them is found, the store is gone or is another, which is an outage."""

    def add_sentinel(self, key: str, data: bytes) -> None:
        """Two are kept, so that the loss of one is no outage. The format's mark, which any store has, gives way."""
        telling = {old: content for old, content in self.sentinels if old != keys.FORMAT}
        self.sentinels = tuple((telling | {key: data}).items())[:_MAX_SENTINELS]

    def _check_sentinels(self, read: Callable[[str], bytes | None]) -> None:
        sentinels = self.sentinels
        if sentinels and not any(read(key) == data for _ in range(ASKS) for key, data in sentinels):
            key = sentinels[0][0]
            what = "is gone" if read(key) is None else "has been replaced by another"
            raise StoreUnavailable(
                f"the store at {self.url} {what}, going by its {key}: mount it again, or put it back"
            )

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """The object, or None if there is none."""

    def get_expected(self, key: str) -> bytes | None:
        """`get`, for an object that ought to be there. If the whole store is missing with it, that is an outage."""
        for _ in range(ASKS - 1):
            if (data := self.get(key)) is not None:
                return data
        self._check_sentinels(self.get)
        return self.get(key)

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Write durably, replacing what is there."""

    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it now holds `data`.

        A write whose reply was lost is refused when it is repeated, so a refusal is checked against the content.
        """
        if self.put_if_absent(key, data):
            return True
        if (found := self.get_expected(key)) is None:
            raise StoreUnavailable(f"{self.url}/{key} cannot be written because it exists, and yet is not found")
        return found == data

    @abstractmethod
    def put_if_absent(self, key: str, data: bytes) -> bool: ...

    @abstractmethod
    def move(self, source: str, target: str, modified: float) -> bool:
        """Give an object another key and, on a disk, another time. False if `source` is not found.

        The source goes only once the target is known to be there.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove the object, if there is one."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Every object under `folder`, which is empty or ends in `/`, at any depth and in no promised order."""

    @abstractmethod
    def folders(self, folder: str = "") -> Iterator[str]:
        """The folders directly in `folder`, each as a prefix that ends in `/`."""
