"""The files that finished games are published as."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from katafleet.storage import keys
from katafleet.storage.commits import DataFile
from katafleet.storage.documents import sha256_of
from katafleet.storage.job_record import Job


class Shard(Protocol):
    """Whole games of one net, as the two files that a trainer reads. A match's has only records."""

    @property
    def net_name(self) -> str: ...
    @property
    def npz(self) -> bytes | None: ...
    @property
    def sgfs(self) -> bytes: ...
    @property
    def games(self) -> int: ...
    @property
    def rows(self) -> int: ...


def data_files(
    job: Job, shards: Sequence[Shard], config_keys: set[str], config_revisions: Sequence[int] = ()
) -> Iterator[tuple[DataFile, bytes]]:
    """Records come before their rows, so that no row is ever published without its game.

    The config goes beside them unless its key is in `config_keys`, to which it is added. It is that of the shard's
    edition, which by default is the latest.
    """
    folder = job.folder
    for shard, config_revision in zip(shards, config_revisions or [job.config_revision] * len(shards), strict=True):
        net, stem, config = shard.net_name, _stem(shard.sgfs), job.config_text_of(config_revision).encode()
        if job.spec.match:
            config_key = keys.match_config_file(folder, job.spec.match.purpose == "gate", _stem(config))
            records_key = keys.match_records_file(folder, stem)
        else:
            config_key, records_key = keys.config_file(folder, net, _stem(config)), keys.records_file(folder, net, stem)
        if config_key not in config_keys:
            config_keys.add(config_key)
            yield _data_file(config_key, config, net)
        yield _data_file(records_key, shard.sgfs, net, games=shard.games)
        if shard.npz is not None:
            yield _data_file(keys.rows_file(folder, net, stem), shard.npz, net, rows=shard.rows)


def config_stem(job: Job, config_revision: int) -> str:
    return _stem(job.config_text_of(config_revision).encode())


def _stem(data: bytes) -> str:
    """Sixteen hex digits, as KataGo names its files."""
    return sha256_of(data)[:16].upper()


def _data_file(key: str, data: bytes, net: str, games: int = 0, rows: int = 0) -> tuple[DataFile, bytes]:
    return DataFile(key=key, sha256=sha256_of(data), size=len(data), net=net, games=games, rows=rows), data
