"""Packs encoded games into the files that KataGo's shuffler reads."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.storage.records.origins import Origin
from katafleet.worker.data.checks import check_rows
from katafleet.worker.data.encoding import EncodedGame
from katafleet.worker.data.rows import Arrays

PACKING_THREADS = 4
"""Files are checked and compressed side by side, since NumPy and zlib release the GIL."""


@dataclass(frozen=True)
class Shard:
    """The training file and SGF records of whole games that share a config revision, and all their nets and devices.

    The same games always give the same bytes.
    """

    net_name: str
    npz: bytes | None
    """The training file, or None if the games have no rows."""
    sgfs: bytes
    rows: int
    game_hashes: tuple[str, ...]
    config_revision: int = 0
    origins: tuple[Origin, ...] = ()

    @property
    def games(self) -> int:
        return len(self.game_hashes)


def pack_shards(games: Sequence[EncodedGame], config: Config) -> list[Shard]:
    """Pack games into shards. Raises `KatafleetError` if any rows fail their checks.

    Games of different origins are kept apart, so that a retraction removes only the bad ones. A shard exceeds
    `maxRowsPerTrainFile` only if a single game does.
    """
    alike: dict[tuple[tuple[Origin, ...], int], list[EncodedGame]] = {}
    for game in games:
        alike.setdefault((game.origins, game.config_revision), []).append(game)
    groups = [group for it in alike.values() for group in _groups(it, config.output.max_rows_per_train_file)]
    files = [_joined_rows(group) for group in groups]
    with ThreadPoolExecutor(PACKING_THREADS, "packing") as pool:
        zipped = pool.map(lambda arrays: _zipped(arrays) if arrays else None, files)
        checked = pool.map(lambda arrays: check_rows(arrays) if arrays else [], files)
        return list(map(_shard, groups, zipped, checked))


def _groups(games: list[EncodedGame], max_rows: int) -> Iterator[list[EncodedGame]]:
    group: list[EncodedGame] = []
    rows = 0
    for game in games:
        if rows and game.row_count and rows + game.row_count > max_rows:
            yield group
            group, rows = [], 0
        group.append(game)
        rows += game.row_count
    yield group


def _joined_rows(games: list[EncodedGame]) -> Arrays | None:
    parts = [game.rows for game in games if game.rows]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else None


def _shard(games: list[EncodedGame], npz: bytes | None, problems: list[str]) -> Shard:
    net_name = games[0].net_name
    if problems:
        raise KatafleetError(
            f"Rows played by the net {net_name} failed their checks and were not written: {'; '.join(problems)}. "
            "Check the net with `katafleet model info`; if it is sound, this is a fault in katafleet."
        )
    return Shard(
        net_name=net_name,
        npz=npz,
        sgfs=b"".join(game.sgf for game in games),
        rows=sum(game.row_count for game in games),
        game_hashes=tuple(game.game_hash for game in games),
        config_revision=games[0].config_revision,
        origins=games[0].origins,
    )


def _zipped(arrays: Arrays) -> bytes:
    """Write the arrays as an npz file. As in KataGo's, member names have no `.npy`. They have a fixed timestamp."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.file_size = array.nbytes  # from which zipfile decides whether it needs ZIP64
            with archive.open(entry, "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()
