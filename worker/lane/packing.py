"""Turns a checkpoint's games into what a commit stores."""

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.storage import Batch, GameResult, NetRef
from katafleet.worker.data import Shard, pack_match, pack_shards
from katafleet.worker.data.sums import game_sums
from katafleet.worker.engine import Checkpoint
from katafleet.worker.games import FinishedGame, FinishedMatchGame


def pack_batch(checkpoint: Checkpoint, config: Config, net: NetRef | None) -> tuple[Batch, dict[int, KatafleetError]]:
    """The batch, and what is wrong with each game that it discards."""
    finished = checkpoint.finished.items()
    if config.match:
        games = {ticket: game for ticket, game in finished if isinstance(game, FinishedMatchGame)}
        results = [
            GameResult(black=game.black, white=game.white, winner=game.winner, white_points=game.white_points)
            for game in games.values()
        ]
        return Batch(list(games), pack_match(list(games.values()), config), checkpoint.live, results=results), {}
    selfplay = {ticket: game for ticket, game in finished if isinstance(game, FinishedGame)}
    sound, shards, faults = _pack_sound_games(selfplay, config)
    config_revisions, sums = [it.config_revision for it in shards], [game_sums(it.sgfs, it.npz) for it in shards]
    return Batch(
        sound, shards, checkpoint.live, net, discarded=list(faults), config_revisions=config_revisions, sums=sums
    ), faults


def _pack_sound_games(
    games: dict[int, FinishedGame], config: Config
) -> tuple[list[int], list[Shard], dict[int, KatafleetError]]:
    """The tickets whose games pass their checks, those games' shards, and what is wrong with each of the others."""
    try:
        return list(games), pack_shards(list(games.values()), config), {}
    except KatafleetError:
        faults = {}
        for ticket, game in games.items():
            try:
                pack_shards([game], config)
            except KatafleetError as error:
                faults[ticket] = error
    sound = [ticket for ticket in games if ticket not in faults]
    return sound, pack_shards([games[ticket] for ticket in sound], config), faults
