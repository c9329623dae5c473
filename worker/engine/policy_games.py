"""Generates realistic positions for a job, from games that a net's policy plays with no search."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.configs import Config
from katafleet.nn import Evaluator, Slot
from katafleet.nn.batch import SYMMETRIES, Inputs
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.sampling import policy_move
from katafleet.worker.games.setup import draw_setup
from katafleet.worker.go import MOVES, PASS, SIDE

POSITIONS_PER_GAME = 8


class _PolicyGame:
    def __init__(self, config: Config, frame: int, number: int) -> None:
        self._rng, self._frame = Rng(number, "policy game"), frame
        self._position = draw_setup(config, None, None, self._rng).position
        self._seen: list[tuple[NDArray[np.int32], NDArray[np.float32], int]] = []

    @property
    def is_over(self) -> bool:
        """True once the game ends or has as many moves as points, since an untrained net would play on and on."""
        return self._position.finished or self._position.turn >= self._position.width * self._position.height

    def write_input(self, inputs: Inputs, row: int) -> None:
        self._seen.append((*self._position.features(self._frame), self._rng.below(SYMMETRIES)))
        inputs.planes[row], inputs.global_features[row], inputs.symmetry[row] = self._seen[-1]

    def play(self, logits: NDArray[np.float32]) -> None:
        """Play a move sampled from `logits`, which is a row of `Outputs.policy`."""
        frame, by_move = self._frame, np.zeros(MOVES, np.float32)
        by_move[:PASS].reshape(SIDE, SIDE)[:frame, :frame] = logits[: frame * frame].reshape(frame, frame)
        by_move[PASS] = logits[frame * frame]
        by_move[~self._position.legal_mask()] = -np.inf
        self._position.play(policy_move(np.exp(by_move - by_move.max()), 1, self._rng))

    def spread_rows(self) -> list[tuple[NDArray[np.int32], NDArray[np.float32], int]]:
        """Sample one position from each of `POSITIONS_PER_GAME` equal parts of the game."""
        shares = ((part + self._rng.random()) / POSITIONS_PER_GAME for part in range(POSITIONS_PER_GAME))
        return [self._seen[int(share * len(self._seen))] for share in shares]


def policy_positions(evaluator: Evaluator, config: Config) -> Inputs:
    """Play one game for each row of the evaluator's slots, and return `POSITIONS_PER_GAME` positions of each.

    The games use the config's boards, rules and komi. Each game's positions are adjacent in the result.
    """
    size, area = evaluator.slots[0].inputs.planes.shape
    games = [_PolicyGame(config, math.isqrt(area), number) for number in range(size * len(evaluator.slots))]
    live: Sequence[_PolicyGame] = games
    while live:
        batches = [
            (slot, live[first : first + size])
            for slot, first in zip(evaluator.slots, range(0, len(live), size), strict=False)
        ]
        for slot, batch in batches:
            _submit(slot, batch)
        for slot, batch in batches:
            slot.wait()
            for game, logits in zip(batch, slot.outputs.policy, strict=False):
                game.play(logits)
        live = [game for game in live if not game.is_over]
    planes, global_features, symmetries = zip(*(row for game in games for row in game.spread_rows()), strict=True)
    return Inputs(np.stack(planes), np.stack(global_features), np.array(symmetries, np.int32))


def _submit(slot: Slot, games: Sequence[_PolicyGame]) -> None:
    for row, game in enumerate(games):
        game.write_input(slot.inputs, row)
    slot.submit(len(games))
