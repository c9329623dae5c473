"""Turns a checkpoint's games into what a commit stores."""

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.storage import Batch, BatchShard, NetRef
from katafleet.worker.data.encoding import EncodedGame
from katafleet.worker.data.shards import Shard, pack_shards
from katafleet.worker.data.sums import game_sums
from katafleet.worker.engine import Checkpoint


def pack_batch(checkpoint: Checkpoint, config: Config, net: NetRef | None) -> tuple[Batch, dict[int, KatafleetError]]:
    """Returns the batch for a checkpoint and, by ticket, the error of each game that it discards."""
    sound, shards, faults = _pack_sound_games(checkpoint.finished, config)
    files = [batch_shard(shard, with_sums=not config.match) for shard in shards]
    results = [result for ticket in sound if (result := checkpoint.finished[ticket].result)]
    return Batch(sound, files, checkpoint.live, None if config.match else net, list(faults), results), faults


def batch_shard(shard: Shard, *, with_sums: bool = True) -> BatchShard:
    """Converts a shard to the form that a commit takes. `with_sums` computes its statistics, which is for selfplay."""
    sums = game_sums(shard.sgfs, shard.npz) if with_sums else None
    return BatchShard(
        shard.net_name, shard.npz, shard.sgfs, shard.games, shard.rows, shard.config_revision, sums, shard.origins
    )


def _pack_sound_games(
    games: dict[int, EncodedGame], config: Config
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
