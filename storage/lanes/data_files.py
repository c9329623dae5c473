"""Turns shards of finished games into the files that a commit publishes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from katafleet.storage import keys
from katafleet.storage.documents import sha256_of
from katafleet.storage.lanes.commits import DataFile, ShardRecord
from katafleet.storage.lanes.game_sums import GameSums
from katafleet.storage.records.job import Job
from katafleet.storage.records.origins import Origin


@dataclass(frozen=True)
class BatchShard:
    """Whole games of one net, as the two files that a trainer reads. A match's shard has only the SGF file."""

    net_name: str
    npz: bytes | None
    sgfs: bytes
    games: int
    rows: int
    config_revision: int = 0
    """In selfplay, the config revision that the games were played under."""
    sums: GameSums | None = None
    """In selfplay, the statistics that the commit records."""
    origins: tuple[Origin, ...] = ()


def data_files(job: Job, shards: Sequence[BatchShard], config_keys: set[str]) -> Iterator[tuple[DataFile, bytes]]:
    """Yields each file to publish for the shards, with its content.

    Game records come before their rows, so that no row is ever published without its game. A shard's config file is
    included unless its key is in `config_keys`, to which the key is then added.
    """
    folder = job.folder
    for shard in shards:
        net, stem = shard.net_name, _stem(shard.sgfs)
        if job.spec.match:
            config = job.spec.config_text.encode()
            config_key = keys.match_config_file(folder, job.spec.match.purpose == "gate", _stem(config))
            records_key = keys.match_records_file(folder, stem)
        else:
            config = job.config_text_of(shard.config_revision).encode()
            config_key, records_key = keys.config_file(folder, net, _stem(config)), keys.records_file(folder, net, stem)
        if config_key not in config_keys:
            config_keys.add(config_key)
            yield _data_file(config_key, config, net)
        yield _data_file(records_key, shard.sgfs, net, games=shard.games)
        if shard.npz is not None:
            yield _data_file(keys.rows_file(folder, net, stem), shard.npz, net, rows=shard.rows)


def shard_records(job: Job, shards: Sequence[BatchShard]) -> tuple[ShardRecord, ...]:
    """Returns the config hash, statistics and origins that a commit records for each selfplay shard."""
    if job.spec.match:
        return ()
    return tuple(
        ShardRecord(config=config_stem(job, shard.config_revision), sums=shard.sums, origins=shard.origins)
        for shard in shards
    )


def config_stem(job: Job, config_revision: int) -> str:
    """Returns the hash in the name of the config revision's `.cfg` file."""
    return _stem(job.config_text_of(config_revision).encode())


def _stem(data: bytes) -> str:
    """Returns a file name of sixteen hex digits, like KataGo's, from the hash of the content."""
    return sha256_of(data)[:16].upper()


def _data_file(key: str, data: bytes, net: str, games: int = 0, rows: int = 0) -> tuple[DataFile, bytes]:
    return DataFile(key=key, sha256=sha256_of(data), size=len(data), net=net, games=games, rows=rows), data
