"""The few operations that a folder and an S3 bucket have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: float
    """Seconds since 1970. Too coarse on S3 to order writes by."""


class Store(ABC):
    """Objects by key, each written whole or not at all.

    Keys use `/` and are relative to `url`. Every method is thread-safe and may raise `StoreUnavailable`.
    """

    url: str

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """The object, or None if there is none."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Write durably, replacing what is there."""

    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it now holds `data`.

        A write whose reply was lost is refused when it is repeated, so a refusal is checked against the content.
        """
        return self.put_if_absent(key, data) or self.get(key) == data

    @abstractmethod
    def put_if_absent(self, key: str, data: bytes) -> bool: ...

    @abstractmethod
    def move(self, source: str, target: str, modified: float) -> bool:
        """Give an object another key and, on a disk, another time. False if `source` is gone."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove the object, if there is one."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Every object under `folder`, which is empty or ends in `/`, at any depth and in no promised order."""

    @abstractmethod
    def folders(self, folder: str = "") -> Iterator[str]:
        """The folders directly in `folder`, each as a prefix that ends in `/`."""
