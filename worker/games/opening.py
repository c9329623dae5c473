"""Everything before a game's first searched turn: handicap stones, komi, policy moves and the jump to cleanup."""

from collections.abc import Mapping

from katafleet.configs import Config
from katafleet.worker.games.coroutines import GameCoroutine, Seat, evaluate
from katafleet.worker.games.komi import KomiFinder, playable_komi
from katafleet.worker.games.line import Line
from katafleet.worker.games.record import Start
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.sampling import opening_move, policy_move
from katafleet.worker.games.setup import Kind, Setup, mean_side
from katafleet.worker.go import BLACK, MAX_MOVES, NO_MOVE, PASS, WHITE, AreaModes, Position
from katafleet.worker.search.requests import EvalResult

_PASS_ALIVE_STOP_CHANCE = 0.98
"""The share of games that end once the whole board is pass-alive.

The others play on, so that the net also trains on the later positions, which searches do reach.
"""
_CLEANUP_CHANCE = 0.04


class Opening:
    """Turns a set-up into the position from which a game is searched and recorded."""

    def __init__(self, config: Config, setup: Setup, rng: Rng, seats: Mapping[int, Seat] | None = None) -> None:
        """`seats` has a match's bots by colour. A match game skips the steps that only diversify training data."""
        self._config = config
        self._setup = setup
        self._rng = rng
        self._komi_centre = setup.komi_centre
        self._gives_rows = seats is None
        self._seats = seats or dict.fromkeys((BLACK, WHITE), Seat(0, setup.stakes))
        self._stops_when_pass_alive = not self._gives_rows or rng.chance(_PASS_ALIVE_STOP_CHANCE)
        self.position = setup.position

    def play(self, modes: AreaModes, *, net_is_random: bool = False) -> GameCoroutine[Start]:
        """Play the opening on `position`, and return the state from which the searched turns start."""
        setup, kind = self._setup, self._setup.kind
        self.position.area_modes = modes

        if self._config.setup.komi_auto and not setup.make_fair and not kind.is_fork:
            yield from self._take_komi_of_empty_board()
        yield from self._place_handicap()
        yield from self._compensate()
        if self._config.play.fancy_komi_varying and net_is_random:
            # The first net can learn what komi does only from games in which it varies a lot.
            self._centre_komi(self.position.komi + 1.5 * self._komi_spread())
        yield from self._open_with_policy()
        if self._may_clean_up() and self._rng.chance(_CLEANUP_CHANCE) and (yield from self._jump_to_cleanup()):
            kind = Kind.CLEANUP

        return Start(
            line=Line.of(self.position),
            kind=kind,
            extra_black_stones=setup.extra_black_stones,
            draw_equivalent_wins_for_white=setup.stakes.draw_equivalent_wins_for_white,
            no_result_utility_for_white=setup.stakes.no_result_utility_for_white,
            white_playout_advantage=setup.stakes.white_playout_advantage,
            stops_when_pass_alive=self._stops_when_pass_alive,
            **modes._asdict(),
            hint_move=setup.hint_move,
            training_weight=setup.training_weight,
        )

    def _take_komi_of_empty_board(self) -> GameCoroutine[None]:
        position = self.position
        empty = Position(
            position.width,
            position.height,
            position.rules,
            playable_komi(self._komi_centre, position),
            to_move=WHITE if self._rng.chance(self._config.play.flip_komi_prob_when_no_compensate) else BLACK,
            encore_phase=position.encore_phase,
            **position.area_modes._asdict(),
        )
        self._centre_komi((yield from self._fair_komi(empty)))

    def _place_handicap(self) -> GameCoroutine[None]:
        for _ in range(self._setup.extra_black_stones):
            evaluation = yield from self._evaluate_for_mover()
            move = policy_move(evaluation.policy, self._config.play.handicap_temperature, self._rng, banned=PASS)
            if move == NO_MOVE:
                return
            self.position.play(move)
            self.position = self.position.restarted(to_move=BLACK)

    def _compensate(self) -> GameCoroutine[None]:
        """Adjust komi for a handicap, a fork or a playout advantage: in full, in part or not at all."""
        setup = self._setup
        partial_chance = 0.5 if setup.extra_black_stones else 0.25 if setup.kind.is_fork else 0.0
        if not (setup.make_fair or (self._config.play.fancy_komi_varying and self._rng.chance(partial_chance))):
            return
        unfair = self.position.komi
        self.position.komi = playable_komi(self._komi_centre, self.position)
        fair = yield from self._fair_komi(self.position)
        self._centre_komi(fair if setup.make_fair else self._rng.between(unfair, fair) + 0.75 * self._komi_spread())

    def _open_with_policy(self) -> GameCoroutine[None]:
        play, setup = self._config.play, self._setup
        share = play.start_poses_policy_init_area_prop if setup.kind is Kind.SGF else play.policy_init_area_prop
        is_fixed = setup.kind.is_fork or setup.kind is Kind.HINT
        if not play.init_games_with_policy or is_fixed or share == 0 or self.position.finished:
            return
        # Choose the moves under a separately drawn komi, so that openings are not tied to the komi that favours them.
        komi = self.position.komi
        self._centre_komi(self._komi_centre)
        yield from self._play_policy(share, play.policy_init_gamma_shape, play.policy_init_area_temperature)
        self.position.komi = komi
        if self._rng.chance(play.compensate_after_policy_init_prob) if setup.kind is Kind.NORMAL else setup.make_fair:
            self._centre_komi((yield from self._fair_komi(self.position)))

    def _may_clean_up(self) -> bool:
        position = self.position
        is_before_cleanup = position.rules.scoring == "TERRITORY" and position.encore_phase == 0
        return self._gives_rows and is_before_cleanup and not (position.finished or self._setup.kind is Kind.HINT)

    def _jump_to_cleanup(self) -> GameCoroutine[bool]:
        """Play a middle game by policy and restart it in an encore phase. Returns False if the game ended first.

        Ordinary games reach the encore with nothing left to settle, so they teach the net little about it.
        """
        yield from self._play_policy(0.25, 0.8 + 0.2 * self._config.play.policy_init_gamma_shape, 2 / 3)
        if self.position.finished:
            return False
        self._centre_komi((yield from self._fair_komi(self.position)))
        self.position = self.position.restarted(encore_phase=self._rng.choice((1, 2)))
        return True

    def _play_policy(self, area_share: float, gamma_shape: float, temperature: float) -> GameCoroutine[None]:
        position = self.position
        count = int(self._rng.gamma(area_share * position.width * position.height, gamma_shape))
        for _ in range(min(count, MAX_MOVES - position.turn)):
            evaluation = yield from self._evaluate_for_mover()
            position.play(opening_move(evaluation.policy, temperature, self._rng))
            if self._stops_when_pass_alive:
                position.end_if_all_pass_alive()
            if position.finished:
                return

    def _evaluate_for_mover(self) -> GameCoroutine[EvalResult]:
        seat = self._seats[self.position.to_move]
        return evaluate(self.position, seat.stakes, self._rng, seat.bot)

    def _fair_komi(self, position: Position) -> GameCoroutine[float]:
        if position.finished:  # such a game gives no rows, whatever its komi
            return position.komi
        seats = list(dict.fromkeys(self._seats.values()))
        finder = KomiFinder(position, seats, self._config.play.compensate_komi_visits, self._rng)
        return (yield from finder.fair_komi())

    def _centre_komi(self, centre: float) -> None:
        self._komi_centre = centre
        self.position.komi = self._setup.komi_noise.around(centre, self.position, self._rng)

    def _komi_spread(self) -> float:
        return mean_side(self.position) * self._rng.normal(within=2.5)
