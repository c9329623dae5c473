import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sgfmill import sgf

from katafleet.common.errors import KatafleetError
from katafleet.worker.data.rows import build_rows
from katafleet.worker.games import GameMaker, targets
from katafleet.worker.search.requests import SearchResult
from tests.worker.games.fake_search import fake_result, finish, play_games, shards_of, small_config


@pytest.fixture(scope="module")
def games():
    return play_games(small_config(), 12, net="old") + play_games(small_config(), 4, seed=1, net="new")


def test_shards_hold_whole_games_of_one_net_up_to_the_row_limit(games):
    shards = shards_of(games[::-1], small_config(maxRowsPerTrainFile=30))
    by_hash = {game.game_hash: game for game in games}
    assert [game_hash for shard in shards for game_hash in shard.game_hashes] == list(by_hash)[::-1]
    assert 2 < len(shards) < len(games)
    for shard in shards:
        own = [by_hash[game_hash] for game_hash in shard.game_hashes]
        assert {game.net_name for game in own} == {shard.net_name}
        assert shard.rows <= 30 or sum(game.row_count > 0 for game in own) == 1
        assert len(np.load(io.BytesIO(shard.npz))["globalTargetsNC"]) == shard.rows
        assert shard.sgfs.count(b"\n") == shard.games


def test_games_without_rows_still_get_their_records():
    config = small_config(cheapSearchProb=1, sidePositionProb=0)
    (shard,) = shards_of(play_games(config, 2), config)
    assert (shard.npz, shard.rows, shard.games, shard.sgfs.count(b"\n")) == (None, 0, 2, 2)
    assert shards_of([], config) == []


def test_rows_that_fail_a_check_are_never_returned():
    def broken(request):
        result = fake_result(request)
        return replace(result, search_entropy=float("nan")) if isinstance(result, SearchResult) else result

    with pytest.raises(KatafleetError, match="failed their checks"):
        shards_of([finish(GameMaker(small_config()).new(0), respond=broken)], small_config())


def test_variance_time_weighs_each_later_swing_by_its_distance(games):
    game = games[0]
    turns = targets.summaries(game.record.searches[: len(game.record.moves)])["white_values"]
    win_loss = [float(win - loss) for win, loss, *_ in (*turns, game.outcome.white_values)]
    for row in build_rows(game, 7)["globalTargetsNC"]:
        now = int(row[51] - row[53])
        swings = [
            (later - now) * (win_loss[later] - win_loss[later - 1]) ** 2 for later in range(now + 1, len(win_loss))
        ]
        assert row[22] == pytest.approx(sum(swings) if row[33] else 0, rel=1e-4, abs=1e-6)


def test_a_net_name_cannot_break_out_of_its_record():
    config = small_config(bSizes=5)
    (shard,) = shards_of(play_games(config, 1, net="a]\\;B[aa])(\n\u2028é"), config)
    assert len(shard.sgfs.decode().splitlines()) == 1
    root = sgf.Sgf_game.from_bytes(shard.sgfs, override_encoding="utf-8").get_root()
    assert root.get("PB") == "a]\\;B[aa])(  é"


def test_checking_files_does_not_load_numba():
    code = "import sys, katafleet.worker.data.checks; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
