"""Packs finished games into the files that KataGo's shuffler reads."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.storage.records.origins import Origin
from katafleet.worker.data.checks import check_rows
from katafleet.worker.data.rows import Arrays, build_rows
from katafleet.worker.data.sgf import match_sgf, to_sgf_line
from katafleet.worker.games import FinishedGame, FinishedMatchGame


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


def pack_shards(games: Sequence[FinishedGame], config: Config) -> list[Shard]:
    """Pack selfplay games into shards. Raises `KatafleetError` if any rows fail their checks.

    Games of different origins are kept apart, so that a retraction removes only the bad ones. A shard exceeds
    `maxRowsPerTrainFile` only if a single game does.
    """
    alike: dict[tuple[tuple[Origin, ...], int], list[FinishedGame]] = {}
    for game in games:
        alike.setdefault((game.record.origins, game.record.config_revision), []).append(game)
    return [
        _pack(group, config.output.data_board_len)
        for together in alike.values()
        for group in _groups(together, config.output.max_rows_per_train_file)
    ]


def pack_match(games: Sequence[FinishedMatchGame], config: Config) -> list[Shard]:
    """Pack match games into one shard, if there are any. It has SGF records, but no rows and no net name."""
    sgfs = "".join(match_sgf(game, config) for game in games).encode()
    return [Shard("", None, sgfs, 0, tuple(game.game_hash for game in games))] if games else []


def _groups(games: list[FinishedGame], max_rows: int) -> Iterator[list[FinishedGame]]:
    group: list[FinishedGame] = []
    rows = 0
    for game in games:
        if rows and game.row_count and rows + game.row_count > max_rows:
            yield group
            group, rows = [], 0
        group.append(game)
        rows += game.row_count
    yield group


def _pack(games: list[FinishedGame], frame: int) -> Shard:
    net_name = games[0].net_name
    npz = None
    if parts := [build_rows(game, frame) for game in games if game.row_count]:
        arrays = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
        if problems := check_rows(arrays):
            raise KatafleetError(
                f"Rows played by the net {net_name} failed their checks and were not written: {'; '.join(problems)}. "
                "Check the net with `katafleet model info`; if it is sound, this is a fault in katafleet."
            )
        npz = _zipped(arrays)
    return Shard(
        net_name=net_name,
        npz=npz,
        sgfs="".join(map(to_sgf_line, games)).encode(),
        rows=sum(game.row_count for game in games),
        game_hashes=tuple(game.game_hash for game in games),
        config_revision=games[0].record.config_revision,
        origins=games[0].record.origins,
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
