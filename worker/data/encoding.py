"""Turns a finished game into the rows and SGF record that are stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from katafleet.configs import Config
from katafleet.storage.records.origins import Origin, Stint
from katafleet.storage.records.results import GameResult
from katafleet.worker.data.rows import Arrays, build_rows
from katafleet.worker.data.sgf import match_sgf, to_sgf_line
from katafleet.worker.games import FinishedGame, FinishedMatchGame


@dataclass(frozen=True)
class EncodedGame:
    """A finished game as plain data, which can pass between processes. Its rows are not checked yet."""

    seed: int
    game_hash: str
    sgf: bytes
    """One line, with its newline."""
    rows: Arrays | None = None
    row_count: int = 0
    net_name: str = ""
    """The last net that played, under which the game is filed. A match game has none."""
    config_revision: int = 0
    origins: tuple[Origin, ...] = ()
    stints: Sequence[Stint] = ()
    """Its own stints, after those of the game that it was forked from."""
    result: GameResult | None = None
    """The result of a match game."""


def encode_game(game: FinishedGame | FinishedMatchGame, config: Config) -> EncodedGame:
    if isinstance(game, FinishedMatchGame):
        result = GameResult(black=game.black, white=game.white, winner=game.winner, white_points=game.white_points)
        return EncodedGame(game.record.seed, game.game_hash, match_sgf(game, config).encode(), result=result)
    return EncodedGame(
        seed=game.record.seed,
        game_hash=game.game_hash,
        sgf=to_sgf_line(game).encode(),
        rows=build_rows(game, config.output.data_board_len) if game.row_count else None,
        row_count=game.row_count,
        net_name=game.net_name,
        config_revision=game.record.config_revision,
        origins=game.record.origins,
        stints=game.record.all_stints,
    )
