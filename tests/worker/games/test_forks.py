from dataclasses import replace

from katafleet.worker.games.forks import SEKI_POOL_SIZE, ForkPool, WaitingFork, find_forks
from katafleet.worker.games.line import Line
from katafleet.worker.games.record import Fork
from katafleet.worker.games.rng import Rng
from katafleet.worker.go import EMPTY, PASS, WHITE, Position, Rules
from tests.worker.games.fake_search import fake_result, play_games, run, small_config, values_for

LINE = Line.of(Position(5, 5, Rules(), 7))
NO_FORKS = {"earlyForkGameProb": 0, "forkGameProb": 0, "sekiForkHackProb": 0}


def all_moves(game):
    return (*game.record.start.line.moves, *game.record.moves)


def test_a_waiting_fork_goes_before_any_seki_and_is_taken_once():
    pool, fork, seki = ForkPool(1, Rng(0, "test")), Fork(line=LINE, from_seki=False), Fork(line=LINE, from_seki=True)
    pool.add(WaitingFork(seki))
    pool.add(WaitingFork(fork))
    assert [pool.take() for _ in range(3)] == [fork, seki, None]


def test_the_seki_pool_is_bounded_and_drawn_from_only_by_chance():
    pool = ForkPool(0.5, Rng(0, "test"))
    for _ in range(SEKI_POOL_SIZE + 50):
        pool.add(WaitingFork(Fork(line=LINE, from_seki=True)))
    taken = [pool.take() is not None for _ in range(3 * SEKI_POOL_SIZE)]
    assert sum(taken) == SEKI_POOL_SIZE
    assert 35 < sum(taken[:100]) < 65


def test_only_what_a_committed_game_left_may_leave_the_pool():
    pool = ForkPool(1, Rng(0, "test"))
    forks = [Fork(line=LINE.model_copy(update={"komi": komi}), from_seki=komi % 2 == 0) for komi in range(4)]
    for fork, game in zip(forks, (None, 1, 2, 3), strict=True):
        pool.add(WaitingFork(fork, game))
    pool.note_committed({1})
    assert set(pool.take_committed()) == set(forks[:2])
    pool.note_committed({2})
    pool.drop_uncommitted()
    assert [pool.take(), pool.take()] == [forks[2], None]


def test_a_fork_follows_its_game_and_then_plays_the_best_of_the_moves_tried():
    config = small_config(earlyForkGameProb=0.5, forkGameProb=0.5, sekiForkHackProb=0)
    found = 0
    for seed, game in enumerate(play_games(small_config(**NO_FORKS), 20)):
        tried = []

        def prefer_low_moves(request, tried=tried):
            move = request.position.moves[-1]
            tried.append(move)
            return replace(
                fake_result(request), values=values_for(move if request.position.to_move == WHITE else -move)
            )

        for fork in run(find_forks(config, game.record, game.outcome, Rng(seed, "test")), prefer_low_moves):
            *followed, odd_move = fork.line.moves
            assert tuple(followed) == all_moves(game)[: len(followed)]
            assert odd_move == min(tried) != PASS
            assert (fork.line.komi, fork.line.rules) == (game.record.start.line.komi, game.record.start.line.rules)
            found += 1
    assert 10 <= found < 20


def test_only_a_finished_game_with_an_unowned_point_is_replayed_under_other_scoring():
    config = small_config(**{**NO_FORKS, "sekiForkHackProb": 0.1})
    rescored = 0
    for seed, game in enumerate(play_games(small_config(**NO_FORKS), 30)):
        for fork in run(find_forks(config, game.record, game.outcome, Rng(seed, "test"))):
            assert fork.from_seki
            assert not game.record.hit_move_limit
            assert (game.outcome.count.ownership == EMPTY).any()
            assert fork.line.moves == all_moves(game)[: len(fork.line.moves)]
            assert not fork.line.last_position().finished
            old, new = Rules.parse(game.record.start.line.rules), Rules.parse(fork.line.rules)
            assert (old.ko, old.suicide) == (new.ko, new.suicide)
            rescored += old != new
    assert rescored >= 5
