"""Stores net files by their hash."""

from typing import Protocol

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import put_blob, sha256_of, unwrap_blob
from katafleet.storage.errors import DamagedObject


class NamedNet(Protocol):
    """A net's name and hash, as an announcement or a match records them."""

    @property
    def name(self) -> str: ...

    @property
    def sha256(self) -> str: ...


def repair_net(store: Store, data: bytes) -> bool:
    """Writes a net file unless an intact copy is already stored. Returns whether it wrote."""
    return put_blob(store, keys.net(sha256_of(data)), data)


def read_net_file(store: Store, net: NamedNet) -> bytes:
    """Returns a net's file. Raises `DamagedObject` if it is missing or does not match its hash."""
    key = keys.net(net.sha256)
    data = unwrap_blob(store.get_expected(key), f"{store.url}/{key}")
    if sha256_of(data) != net.sha256:
        raise DamagedObject(f"{store.url}/{key} holds another net")
    return data
