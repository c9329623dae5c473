"""Forks: positions derived from finished games, from which later games start."""

import math
import threading
from collections.abc import Container
from dataclasses import dataclass
from functools import partial

import numpy as np

from katafleet.configs import Config
from katafleet.worker.games.coroutines import GameCoroutine, evaluate
from katafleet.worker.games.finished import Outcome
from katafleet.worker.games.line import Line
from katafleet.worker.games.record import Fork, GameRecord
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.setup import with_random_scoring
from katafleet.worker.go import EMPTY, NO_MOVE, WHITE, Position, Rules
from katafleet.worker.search.requests import Stakes

SEKI_POOL_SIZE = 1000


@dataclass
class WaitingFork:
    """A fork that no game has started from yet."""

    fork: Fork
    uncommitted_seed: int | None = None
    """The seed of the game that produced the fork, or None once that game is committed.

    Until then the game may be played again, and would produce the same fork a second time.
    """


class ForkPool:
    """One engine's waiting forks. It is thread-safe.

    An ordinary fork goes to the next new game. A seki fork is used only with probability `seki_chance`.
    """

    def __init__(self, seki_chance: float, rng: Rng) -> None:
        self._seki_chance = seki_chance
        self._rng = rng
        self._lock = threading.Lock()
        self._forks: list[WaitingFork] = []
        self._sekis: list[WaitingFork] = []

    @classmethod
    def empty(cls, config: Config, seed: int) -> "ForkPool":
        """Make an empty pool. `seed` decides the order in which its forks are taken."""
        return cls(config.play.seki_fork_hack_prob, Rng(seed, "pool"))

    def add(self, waiting: WaitingFork) -> None:
        with self._lock:
            if not waiting.fork.from_seki:
                self._forks.append(waiting)
            elif len(self._sekis) < SEKI_POOL_SIZE:
                self._sekis.append(waiting)
            else:
                self._sekis[self._rng.below(SEKI_POOL_SIZE)] = waiting

    def take(self) -> Fork | None:
        """Remove and return a fork for a new game, or None if that game should start normally."""
        with self._lock:
            waiting = self._forks or (self._sekis if self._rng.chance(self._seki_chance) else [])
            return waiting.pop(self._rng.below(len(waiting))).fork if waiting else None

    def note_committed(self, seeds: Container[int]) -> None:
        """Record that the games with these seeds are committed, and so will never be played again."""
        with self._lock:
            for waiting in (*self._forks, *self._sekis):
                if waiting.uncommitted_seed is not None and waiting.uncommitted_seed in seeds:
                    waiting.uncommitted_seed = None

    def take_committed(self) -> list[Fork]:
        """Remove and return the forks of committed games, which can safely be passed to another engine."""
        with self._lock:
            forks = [waiting.fork for waiting in (*self._forks, *self._sekis) if waiting.uncommitted_seed is None]
            self._keep(committed=False)
        return forks

    def drop_uncommitted(self) -> None:
        """Drop the forks of uncommitted games, before those games are played again from their saves."""
        with self._lock:
            self._keep(committed=True)

    def _keep(self, *, committed: bool) -> None:
        for kind in (self._forks, self._sekis):
            kind[:] = [waiting for waiting in kind if (waiting.uncommitted_seed is None) == committed]


def fork_chance(config: Config) -> float:
    """The probability that a game produces an ordinary fork, and so also that a game starts from one."""
    return 1 - (1 - config.play.early_fork_game_prob) * (1 - config.play.fork_game_prob)


def find_forks(config: Config, record: GameRecord, outcome: Outcome, rng: Rng) -> GameCoroutine[list[Fork]]:
    """Draw a finished game's forks: after an unusual move, of a seki under other rules, and after a missed hint."""
    start_phase = record.start.position().encore_phase
    fork_at = partial(Fork, training_weight=record.start.training_weight, stints=tuple(record.stints))
    forks = []
    if start_phase == 0 and (position := (yield from _with_unusual_move(config, record, rng))):
        forks.append(fork_at(line=Line.of(position), from_seki=False))
    if start_phase < 2 and config.play.seki_fork_hack_prob > 0 and _leaves_seki(record, outcome):
        for _ in range(2):
            if position := _rescored_ending(config, record, rng):
                forks.append(fork_at(line=Line.of(position), from_seki=True))
    if start_phase == 0 and (position := _with_missed_hint(record)):
        forks.append(fork_at(line=Line.of(position), from_seki=False, from_hint=True))
    return forks


def _with_unusual_move(config: Config, record: GameRecord, rng: Rng) -> GameCoroutine[Position | None]:
    """Branch off the game with the best of a few random moves, or return None if it is not to be forked.

    That gives a move that selfplay would not try, but that is not absurd.
    """
    play, line = config.play, record.start.line
    if rng.chance(play.early_fork_game_prob):
        turn = int(rng.gamma(play.early_fork_game_expected_move_prop * line.width * line.height))
        max_choices = play.early_fork_game_max_choices
    elif rng.chance(play.fork_game_prob):
        turn = int(rng.random() * (len(line.moves) + len(record.moves)))
        max_choices = play.fork_game_max_choices
    else:
        return None
    position = _replayed(record, turn, Rules.parse(line.rules))
    if position is None:
        return None

    legal = np.flatnonzero(position.legal_mask()).tolist()
    choices = [rng.choice(legal) for _ in range(rng.below(play.fork_game_min_choices, max_choices + 1))]
    best, best_score = position, -math.inf
    for move in dict.fromkeys(choices):
        after = position.copy()
        after.play(move)
        evaluation = yield from evaluate(after, Stakes(), rng)
        mover_score = evaluation.values.white_score if position.to_move == WHITE else -evaluation.values.white_score
        if mover_score > best_score:
            best, best_score = after, mover_score
    return None if best.finished else best


def _with_missed_hint(record: GameRecord) -> Position | None:
    """The position after a hint move that the game did not play, or None if there is no such position.

    From it the net learns what follows a hint that it does not yet favour.
    """
    hint = record.start.hint_move
    if hint == NO_MOVE or record.moves[:1] in ([], [hint]) or not (position := record.start.position()).is_legal(hint):
        return None
    position.play(hint)
    return None if position.finished else position


def _leaves_seki(record: GameRecord, outcome: Outcome) -> bool:
    """Whether the game ended with an unowned point, which suggests a seki. False if it was itself a seki fork."""
    if record.hit_move_limit or outcome.count is None or (record.fork is not None and record.fork.from_seki):
        return False
    return bool((outcome.count.ownership == EMPTY).any())


def _rescored_ending(config: Config, record: GameRecord, rng: Rng) -> Position | None:
    line = record.start.line
    turn = math.floor((len(line.moves) + len(record.moves)) * (1 - rng.gamma(0.1)) - 1)
    return _replayed(record, turn, with_random_scoring(Rules.parse(line.rules), config.setup, rng))


def _replayed(record: GameRecord, turn: int, rules: Rules) -> Position | None:
    """Replay the game under `rules`, stopping at `turn`, before its last move, or before an illegal move.

    Returns None if these rules end the game before that.
    """
    line = record.start.line
    encore_phase = line.encore_phase if rules.scoring == "TERRITORY" else 0
    first = line.first_position(record.start.area_modes)
    position = first.restarted(encore_phase=encore_phase, rules=rules)
    for move in [*line.moves, *record.moves][:-1][: max(turn, 0)]:
        if not position.is_legal(move):
            break
        position.play(move)
        if position.finished:
            return None
    return position
