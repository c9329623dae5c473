"""Time the Go engine's share of a visit, on the 19x19 games of a positions file.

python benchmarks/go_speed.py tests/fixtures/positions.jsonl.gz
"""

import argparse
import time
from pathlib import Path

import numba
import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import GLOBALS
from katafleet.worker import go
from katafleet.worker.inspection.queries import read_queries, to_position
from katafleet.worker.kernel_records import RecordArray

STEPS = ("copy + play", "+ hashes", "+ legal moves", "+ features")
FIRST_TURN = 60
"""Openings are left out: they are quicker than the rest of a game."""
ROUNDS = 30


def walk(
    positions: RecordArray[go.PositionRecord],
    moves: NDArray[np.int16],
    scratch: RecordArray[go.Scratch],
    last_step: int,
    legal: NDArray[np.uint8],
    planes: NDArray[np.int32],
    global_features: NDArray[np.float32],
) -> np.uint64:
    """Visit each position of a game in turn. As in a search, the ladders of the two boards before it are cached."""
    key = np.uint64(0)
    for index in range(len(moves)):
        parent, child = positions[index & 1], positions[1 - (index & 1)]
        go.copy_position(child, parent)
        go.play(child, moves[index])
        if last_step >= 1:
            key = go.graph_hash(key, child, 11, 0.5, scratch[0]) ^ go.evaluation_hash(child, 0.5)
        if last_step >= 2:
            go.legal_moves(child, legal)
        if last_step >= 3:
            go.fill_features(child, scratch[0], go.SIDE, 0.5, 0.0, planes, global_features)
    return key


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("positions", type=Path)
    games = [to_position(query, False) for query in read_queries(parser.parse_args().positions)]
    games = [game for game in games if game.width == game.height == go.SIDE and game.turn > 2 * FIRST_TURN]
    if not games:
        parser.error(f"the file has no 19x19 game of more than {2 * FIRST_TURN} moves")
    visits = sum(game.turn - FIRST_TURN for game in games)
    compiled_walk, scratch = numba.njit(walk, _nrt=False), go.new_scratch()
    outputs = np.empty(go.MOVES, np.uint8), np.empty(go.PASS, np.int32), np.empty(GLOBALS, np.float32)

    def seconds(last_step: int) -> float:
        total = 0.0
        for game in games:
            positions = np.repeat(game.rewound(FIRST_TURN).array, 2)
            moves = np.array(game.moves[FIRST_TURN:], np.int16)
            start = time.thread_time()
            compiled_walk(positions, moves, scratch, last_step, *outputs)
            total += time.thread_time() - start
        return total

    print(f"{visits} positions of {len(games)} games; CPU microseconds a position, best of {ROUNDS} rounds")
    for last_step, name in enumerate(STEPS):
        print(f"{name:14} {min(seconds(last_step) for _ in range(ROUNDS)) / visits * 1e6:6.2f}")


if __name__ == "__main__":
    main()
