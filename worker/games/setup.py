"""The random draws that decide what kind of game is played, before any net evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from katafleet.configs import Config
from katafleet.configs.schema.setup import SetupConfig
from katafleet.worker.games.komi import KomiNoise
from katafleet.worker.games.line import Line
from katafleet.worker.games.rng import Rng
from katafleet.worker.go import NO_MOVE, SIDE, Position, Rules
from katafleet.worker.search.requests import Stakes

if TYPE_CHECKING:
    from katafleet.worker.games.packed_positions import StartPosition
    from katafleet.worker.games.start_positions import StartPositions

_HANDICAP_THRESHOLDS = (10, 14, 16, 17, 18)
"""A board can get one extra black stone for each of these sides whose square its area exceeds."""


class Kind(IntEnum):
    """How a game began, numbered as in the rows."""

    NORMAL = 0
    CLEANUP = 1
    FORK = 2
    HANDICAP = 3
    SGF = 4
    HINT = 5
    HINT_FORK = 6
    ASYMMETRIC = 7

    @property
    def is_fork(self) -> bool:
        return self in (Kind.FORK, Kind.HINT_FORK)


@dataclass(frozen=True)
class Setup:
    """The settings drawn for a game, from which its opening starts."""

    position: Position
    kind: Kind
    stakes: Stakes
    komi_centre: float
    komi_noise: KomiNoise
    extra_black_stones: int
    make_fair: bool
    """Whether to centre komi on the value that is fair for this game's start position and playout advantage."""
    hint_move: int = NO_MOVE
    training_weight: float = 1.0


def draw_setup(config: Config, starts: StartPositions | None, fork: Line | None, rng: Rng) -> Setup:
    """Draw a game's position, rules, komi and stakes. It starts from `fork`, one of `starts` or an empty board."""
    setup = config.setup
    komi_centre = setup.komi_mean
    extra_black_stones = 0
    toward_zero_chance = fair_chance = 0.0
    hint_move, training_weight = NO_MOVE, 1.0
    if fork is not None:
        kind, position, komi_centre = Kind.FORK, fork.last_position(), fork.komi
        fair_chance = setup.fork_compensate_komi_prob
    elif starts is not None and (start := _draw_start(setup, starts, rng)):
        position, training_weight = _under_rules(start, _draw_rules(setup, rng)), start.training_weight
        hint_move = start.hint_move if position.turn == len(start.moves) else NO_MOVE
        kind = Kind.SGF if hint_move == NO_MOVE else Kind.HINT
        toward_zero_chance, fair_chance = setup.sgf_komi_interp_zero_prob, setup.sgf_compensate_komi_prob
    else:
        kind, position = Kind.NORMAL, Position(*_draw_board(setup, rng), _draw_rules(setup, rng), 0.0)
        extra_black_stones = _draw_handicap(setup, position, rng)
        if extra_black_stones:
            kind = Kind.HANDICAP
            toward_zero_chance, fair_chance = setup.handicap_komi_interp_zero_prob, setup.handicap_compensate_komi_prob

    white_advantage = None if kind is Kind.FORK else _draw_white_advantage(config, kind is Kind.HANDICAP, rng)
    if white_advantage is not None:
        fair_chance = max(fair_chance, config.play.min_asymmetric_compensate_komi_prob)
    if white_advantage and kind not in (Kind.SGF, Kind.HINT):
        kind = Kind.ASYMMETRIC

    noise = KomiNoise(
        stdev=_draw_komi_stdev(setup, rng) * mean_side(position) / SIDE,
        allow_integer=rng.chance(setup.komi_allow_integer_prob),
        toward_zero=rng.chance(toward_zero_chance),
    )
    position.komi = noise.around(komi_centre, position, rng)
    return Setup(
        position=position,
        kind=kind,
        stakes=_draw_stakes(config, white_advantage or 0.0, rng),
        komi_centre=komi_centre,
        komi_noise=noise,
        extra_black_stones=extra_black_stones,
        make_fair=rng.chance(fair_chance),
        hint_move=hint_move,
        training_weight=training_weight,
    )


def _draw_start(setup: SetupConfig, starts: StartPositions, rng: Rng) -> StartPosition | None:
    for positions, chance in ((starts, setup.start_poses_prob), (starts.from_files, setup.hint_poses_prob)):
        if positions and rng.chance(chance):
            return positions.draw(rng)
    return None


def mean_side(position: Position) -> float:
    """The geometric mean of the board's width and height."""
    return math.sqrt(position.width * position.height)


def with_random_scoring(rules: Rules, setup: SetupConfig, rng: Rng) -> Rules:
    """Draw the rules that decide the score, and keep those that decide which moves are legal."""
    scoring = rng.choice(setup.scoring_rules)
    has_button = scoring == "AREA" and rng.choice(setup.has_buttons)
    return replace(rules, scoring=scoring, tax=rng.choice(setup.tax_rules), has_button=has_button)


def _draw_rules(setup: SetupConfig, rng: Rng) -> Rules:
    rules = Rules(ko=rng.choice(setup.ko_rules), suicide=rng.choice(setup.multi_stone_suicide_legals))
    return with_random_scoring(rules, setup, rng)


def _under_rules(start: StartPosition, rules: Rules) -> Position:
    """Set up a start position under `rules`, which may differ from its source's. An illegal move ends its replay."""
    position = Position(
        start.width,
        start.height,
        rules,
        0.0,
        stones=start.stones,
        to_move=start.to_move,
        stones_lost=start.stones_lost,
        initial_turn_number=start.initial_turn_number,
    )
    for move in start.moves:
        if position.finished or not position.is_legal(move):
            break
        position.play(move)
    return position


def _draw_board(setup: SetupConfig, rng: Rng) -> tuple[int, int]:
    chances = setup.board_chances
    return list(chances)[rng.weighted_index(np.array(list(chances.values())))]


def _draw_handicap(setup: SetupConfig, position: Position, rng: Rng) -> int:
    if not rng.chance(setup.handicap_prob):
        return 0
    limit = sum(position.width * position.height > side * side for side in _HANDICAP_THRESHOLDS)
    return setup.num_extra_black_fixed or (1 + rng.below(limit) if limit else 0)


def _draw_komi_stdev(setup: SetupConfig, rng: Rng) -> float:
    if setup.komi_bigger_stdev > 0 and rng.chance(setup.komi_bigger_stdev_prob):
        return setup.komi_bigger_stdev
    if setup.komi_big_stdev > 0 and rng.chance(setup.komi_big_stdev_prob):
        return setup.komi_big_stdev
    return setup.komi_stdev


def _draw_white_advantage(config: Config, has_handicap: bool, rng: Rng) -> float | None:
    """Doublings of White's playouts over Black's, or None for a game that is not drawn to be asymmetric."""
    play = config.play
    if not rng.chance(play.handicap_asymmetric_playout_prob if has_handicap else play.normal_asymmetric_playout_prob):
        return None
    limit = math.log2(play.max_asymmetric_ratio)
    return rng.between(0 if has_handicap else -limit, limit)


def _draw_stakes(config: Config, white_advantage: float, rng: Rng) -> Stakes:
    search, setup = config.search, config.setup
    draw_value = _within(0, lambda: search.draw_equivalent_wins_for_white + setup.draw_rand_radius * rng.between(-1, 1))
    no_result = _within(-1, lambda: search.no_result_utility_for_white + setup.no_result_stdev * rng.normal(within=3))
    return Stakes(draw_value, no_result, white_advantage)


def _within(minimum: float, draw: Callable[[], float]) -> float:
    """Call `draw` until it gives a value from `minimum` to 1."""
    while not minimum <= (value := draw()) <= 1:
        pass
    return value
