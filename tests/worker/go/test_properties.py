"""Random games, checked against a naive reference implementation."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.worker.go import PASS, IllegalMove, Position, Rules, move_at
from katafleet.worker.go.features import LIBERTIES
from katafleet.worker.go.rules import KO_RULES, TAX_RULES

sides = st.integers(2, 6)
seeds = st.integers(0, 2**32)
any_rules = st.builds(
    Rules, st.sampled_from(KO_RULES), st.sampled_from(["AREA", "TERRITORY"]), st.sampled_from(TAX_RULES), st.booleans()
)


class NaiveGame:
    """The main phase, with boards as dicts from (x, y) to colour."""

    def __init__(self, width, height, rules):
        self.points = {(x, y) for x in range(width) for y in range(height)}
        self.rules = rules
        self.player = 1
        self.history = [({}, 1)]

    @property
    def board(self):
        return self.history[-1][0]

    def neighbors(self, x, y):
        return {(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)} & self.points

    def chain(self, board, origin):
        """Return the stones and the liberties of the chain at `origin`."""
        stones = [origin]
        for stone in stones:
            stones += [p for p in self.neighbors(*stone) if board.get(p) == board[origin] and p not in stones]
        return stones, {p for stone in stones for p in self.neighbors(*stone) if p not in board}

    def after(self, point):
        """The next board, or None if the move is illegal."""
        if point in self.board:
            return None
        board = self.board | {point: self.player}
        for neighbor in self.neighbors(*point):
            if board.get(neighbor) == 3 - self.player:
                stones, liberties = self.chain(board, neighbor)
                board = {p: color for p, color in board.items() if liberties or p not in stones}
        stones, liberties = self.chain(board, point)
        if not liberties and (len(stones) == 1 or not self.rules.suicide):
            return None
        board = {p: color for p, color in board.items() if liberties or p not in stones}
        banned = {
            "SIMPLE": [earlier for earlier, _ in self.history[-2:-1] if liberties],
            "POSITIONAL": [earlier for earlier, _ in self.history],
            "SITUATIONAL": [earlier for earlier, player in self.history if player != self.player],
        }
        return None if board in banned[self.rules.ko] else board

    def advance(self, board):
        self.player = 3 - self.player
        self.history.append((board, self.player))


def random_game(position, seed, length):
    """Play random legal moves on the position, and yield each move before it is played."""
    rng = random.Random(seed)
    while position.turn < length and not position.finished:
        move = rng.choice(np.flatnonzero(position.legal_mask()).tolist())
        yield move
        position.play(move)


@settings(max_examples=120)
@given(sides, sides, st.sampled_from(KO_RULES[:3]), st.booleans(), seeds)
def test_stones_liberties_and_legal_moves_are_those_of_a_naive_board(width, height, ko, suicide, seed):
    rules = Rules(ko, suicide=suicide)
    position, naive = Position(width, height, rules, 0), NaiveGame(width, height, rules)
    for move in random_game(position, seed, 80):
        outcomes = {move_at(*point): naive.after(point) for point in naive.points} | {PASS: naive.board}
        legal = {move for move, board in outcomes.items() if board is not None}
        assert set(np.flatnonzero(position.legal_mask())) == legal == set(filter(position.is_legal, outcomes))
        assert set(position.stones()) == {(color, move_at(*point)) for point, color in naive.board.items()}
        planes, _ = position.features(19)
        for point in naive.board:
            liberties = len(naive.chain(naive.board, point)[1])
            assert planes[move_at(*point)] >> LIBERTIES & 7 == {1: 1, 2: 2, 3: 4}.get(liberties, 0)
        naive.advance(outcomes[move])


@settings(max_examples=60)
@given(sides, sides, any_rules, seeds)
def test_copies_and_rewinds_show_the_net_what_the_game_did(width, height, rules, seed):
    def view(position):
        return [array.tobytes() for array in (*position.features(6), position.legal_mask())]

    position = Position(width, height, rules, 0.5)
    moments = [(position.copy(), view(position)) for _ in random_game(position, seed, 80)]
    for turn, (copy, seen) in enumerate(moments):
        assert view(copy) == view(position.rewound(turn)) == seen


@settings(max_examples=60)
@given(sides, sides, any_rules, seeds)
def test_counting_does_not_favour_a_colour_or_a_direction(width, height, rules, seed):
    position = Position(width, height, rules, 0)
    for _ in random_game(position, seed, 40):
        mirrored = [(3 - color, move_at(*divmod(move, 19))) for color, move in position.stones()]
        count = Position(width, height, rules, 0, stones=position.stones()).count()
        mirror = Position(height, width, rules, 0, stones=mirrored).count()
        assert mirror.white_score == -count.white_score
        assert np.array_equal(mirror.white_scoring.T, -count.white_scoring)


@settings(max_examples=60)
@given(sides, sides, st.booleans(), seeds)
def test_pass_alive_stones_survive_while_their_owner_passes(width, height, suicide, seed):
    position, rng = Position(width, height, Rules(suicide=suicide), 0), random.Random(seed)
    list(random_game(position, seed, 3 * width * height))
    owner = 3 - position.to_move
    safe = (position.count().pass_alive == owner) & (position.board() == owner)
    for _ in range(60):
        position.play(rng.choice(np.flatnonzero(position.legal_mask()).tolist()))
        position.play(PASS)
    assert (position.board()[safe] == owner).all()


@settings(max_examples=40)
@given(sides, sides, any_rules, seeds)
def test_the_quick_ways_to_replay_and_to_end_a_game_agree_with_the_plain_ones(width, height, rules, seed):
    generator, start = random.Random(seed), Position(width, height, rules, 0)
    position, boards = start.copy(), [start.board()]
    while position.turn < 80 and not position.finished:
        points = np.flatnonzero(position.legal_mask()[:PASS]).tolist()
        position.play(generator.choice(points) if points and generator.random() < 0.9 else PASS)
        boards.append(position.board())
        assert position.copy().end_if_all_pass_alive() == position.count().pass_alive.all()
    assert np.array_equal(start.boards_along(position.moves), boards)
    start.play_all(position.moves)
    assert (start.board_hash, start.moves) == (position.board_hash, position.moves)


def test_playing_many_moves_stops_at_an_illegal_one_and_names_it():
    position = Position(5, 5, Rules(), 0)
    with pytest.raises(IllegalMove, match="A5 is illegal: the point is taken"):
        position.play_all([move_at(0, 0), move_at(1, 0), move_at(0, 0), move_at(2, 0)])
    assert position.turn == 2
