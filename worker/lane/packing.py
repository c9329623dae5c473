"""Turns a checkpoint's games into what a commit stores."""

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.storage import Batch, BatchShard, GameResult, NetRef
from katafleet.worker.data import Shard, pack_match, pack_shards
from katafleet.worker.data.sums import game_sums
from katafleet.worker.engine import Checkpoint
from katafleet.worker.games import FinishedGame, FinishedMatchGame


def pack_batch(checkpoint: Checkpoint, config: Config, net: NetRef | None) -> tuple[Batch, dict[int, KatafleetError]]:
    """Returns the batch for a checkpoint and, by ticket, the error of each game that it discards."""
    finished = checkpoint.finished.items()
    if config.match:
        games = {ticket: game for ticket, game in finished if isinstance(game, FinishedMatchGame)}
        results = [
            GameResult(black=game.black, white=game.white, winner=game.winner, white_points=game.white_points)
            for game in games.values()
        ]
        records = [batch_shard(shard, with_sums=False) for shard in pack_match(list(games.values()), config)]
        return Batch(list(games), records, checkpoint.live, results=results), {}
    selfplay = {ticket: game for ticket, game in finished if isinstance(game, FinishedGame)}
    sound, shards, faults = _pack_sound_games(selfplay, config)
    return Batch(sound, [batch_shard(shard) for shard in shards], checkpoint.live, net, discarded=list(faults)), faults


def batch_shard(shard: Shard, *, with_sums: bool = True) -> BatchShard:
    """Converts a shard to the form that a commit takes. `with_sums` computes its statistics, which is for selfplay."""
    sums = game_sums(shard.sgfs, shard.npz) if with_sums else None
    return BatchShard(
        shard.net_name, shard.npz, shard.sgfs, shard.games, shard.rows, shard.config_revision, sums, shard.origins
    )


def _pack_sound_games(
    games: dict[int, FinishedGame], config: Config
) -> tuple[list[int], list[Shard], dict[int, KatafleetError]]:
    """Returns the tickets whose games pass their checks, those games' shards, and the error of each other game."""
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
