"""The training data: rows, SGF records, the files that hold them, and the checks on those files."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from katafleet.worker.data.shards import Shard, pack_match, pack_shards

__all__ = ["Shard", "pack_match", "pack_shards"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Checking files needs only NumPy, so it should not wait for Numba.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from katafleet.worker.data import shards

        return getattr(shards, name)
