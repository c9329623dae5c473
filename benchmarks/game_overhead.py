"""Measure the CPU time that games cost the host outside the search: per move, per save and per row.

Usage, from the repository's root: python -m benchmarks.game_overhead [CONFIG]
"""

import sys
import time
from itertools import pairwise

from katafleet.configs import load_config
from katafleet.worker.games import GameMaker
from katafleet.worker.search.requests import Request, Result
from tests.worker.games.fake_search import fake_result, finish, shards_of

GAMES = 8
MOVES = 300
ROOT_VISITS = 40
"""The fake search spreads its visits thinly, so this many reach about as many root moves as a real full search."""


def main(source: str = "mi300x") -> None:
    visits = [f"{key}={ROOT_VISITS}" for key in ("maxVisits", "cheapSearchVisits", "reducedVisitsMin")]
    config = load_config(source, [*visits, f"maxMovesPerGame={MOVES}", "bSizes=19", "bSizeRelProbs=1"])
    results: list[Result] = []

    def remember(request: Request) -> Result:
        results.append(fake_result(request))
        return results[-1]

    maker = GameMaker(config)
    shards_of([finish(maker.new(seed), respond=remember) for seed in range(GAMES)], config)  # which also compiles

    ready = iter(results)
    maker = GameMaker(config)
    marks = [time.process_time()]
    games, finished = [], []
    for seed in range(GAMES):
        games.append(maker.new(seed))
        finished.append(finish(games[-1], respond=lambda _: next(ready)))
    marks.append(time.process_time())
    saves = [game.save() or b"" for game in games]
    marks.append(time.process_time())
    for saved in saves:
        maker.restore(saved)
    marks.append(time.process_time())
    shards = shards_of(finished, config)
    marks.append(time.process_time())

    play, save, restore, pack = (1e6 * (end - start) for start, end in pairwise(marks))
    moves, rows = sum(game.moves_played for game in games), sum(shard.rows for shard in shards)
    print(f"play     {play / moves:.0f} us per move, set-up and the work after the game included")
    print(f"save     {save / GAMES:.0f} us per finished game, {sum(map(len, saves)) / moves:.0f} bytes per move")
    print(f"restore  {restore / moves:.0f} us per move")
    print(f"pack     {pack / rows:.0f} us per row, with its checks, compression and SGF")


if __name__ == "__main__":
    main(*sys.argv[1:])
