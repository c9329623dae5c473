"""One selfplay game, from its set-up to its last target, as a coroutine that yields requests to the engine."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from katafleet.configs import RANDOM_NET_NAME, Config
from katafleet.storage.records.origins import Stint
from katafleet.worker.games import targets
from katafleet.worker.games.budget import cheap_chance, draw_budget
from katafleet.worker.games.coroutines import GameCoroutine, Seat, evaluate, search, without_advantage
from katafleet.worker.games.finished import FinishedGame, Outcome, summaries_of
from katafleet.worker.games.forks import find_forks
from katafleet.worker.games.komi import KomiFinder
from katafleet.worker.games.opening import Opening
from katafleet.worker.games.reanalysis import pick_turns
from katafleet.worker.games.record import GameRecord
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.sampling import side_move
from katafleet.worker.games.setup import Kind, draw_setup
from katafleet.worker.games.weights import turn_weights, value_surprise
from katafleet.worker.go import MAX_MOVES, NO_MOVE, AreaModes, Position
from katafleet.worker.search.requests import SearchRequest, SearchResult

if TYPE_CHECKING:
    from katafleet.worker.games.start_positions import StartPositions

_SIDE_EXTENSION_CHANCE = 0.25
"""The chance that a side position is extended, so that the net also sees unusual moves earlier in the history."""
_MAX_NO_RESULT_FOR_LEAD = 0.3
"""No lead is estimated from this no-result probability up, since komi says little if a cycle is likely."""


class Game:
    """A selfplay game, made by a `GameMaker`. Call `use_net`, then run `play` once."""

    def __init__(self, config: Config, record: GameRecord, starts: StartPositions | None) -> None:
        self._config = config
        self._record = record
        self._net: tuple[Stint, AreaModes] | None = None
        self._opening: Opening | None = None
        self.may_switch_net = False
        """True if the pending request starts a turn, reanalysis or side position, where the net may change."""
        self.rows_earned = 0.0
        """The total weight of the searches that `play` has made. The game's end only redistributes it."""
        if record.started:
            self._position = record.replay().at(len(record.moves))
        else:
            rng = Rng(record.seed, "setup")
            setup = draw_setup(config, starts, record.fork.line if record.fork else None, rng)
            if fork := record.fork:
                kind = Kind.HINT_FORK if fork.from_hint else Kind.FORK
                setup = replace(setup, kind=kind, training_weight=fork.training_weight)
            self._opening = Opening(config, setup, rng)
            self._position = setup.position

    @property
    def position(self) -> Position:
        """The position of the main line, even while another position is being searched."""
        opening = self._opening
        return self._position if opening is None else opening.position

    @property
    def config(self) -> Config:
        return self._config

    @property
    def moves_played(self) -> int:
        """The number of searched moves, including those from before a restart."""
        return len(self._record.moves)

    @property
    def is_set_up(self) -> bool:
        """Whether the opening is over, so that the searched turns have begun."""
        return self._opening is None

    def use_net(self, stint: Stint, area_modes: AreaModes) -> None:
        """Record the net and device that evaluate from now on, starting with the pending request.

        The game is scored to its end by the `area_modes` of the net that began its opening.
        """
        self._net = stint, area_modes
        if self._record.started:
            self._record.add_stint(stint)

    def save(self) -> bytes | None:
        """Serialize the game so far, or return None if it has no state beyond its seed. It is thread-safe."""
        return self._record.save()

    def play(self) -> GameCoroutine[FinishedGame]:
        """Play or resume the game and do the searches that follow it."""
        record = self._record
        assert self._net is not None, "call use_net first"
        if self._opening is not None:
            stint, modes = self._net
            start = yield from self._opening.play(modes, net_is_random=stint.origin.net == RANDOM_NET_NAME)
            record.add_start(start, self._net[0])
            self._position, self._opening = self._opening.position, None

        if record.hit_move_limit is None:
            yield from self._play_turns()
        elif not record.hit_move_limit and not self._position.finished:
            self._position.end_if_all_pass_alive()  # replaying the moves does not reproduce this ending
        play, outcome = self._config.play, Outcome.of(self._position, record.start.draw_equivalent_wins_for_white)
        cheap_turns = [turn for turn in range(len(record.moves)) if play.use_reanalyze and self._turn_rng(turn)[1]]
        before_reanalysis = yield from self._reanalyse(cheap_turns, outcome)
        yield from self._search_sides()

        summaries = summaries_of(record, outcome)
        weights = self._weights(summaries, outcome, [turn for turn in cheap_turns if turn not in record.reanalyses])
        rng = Rng(record.seed, "weights")
        copies = np.array([rng.rounded(weight) for weight in weights.tolist()], np.int64)
        wants_lead = (copies > 0) & (summaries["white_values"][:, 2] < _MAX_NO_RESULT_FOR_LEAD)
        lead_chance = 0.0 if outcome.count is None else play.estimate_lead_prob
        leads = yield from self._leads(
            [index for index in np.flatnonzero(wants_lead).tolist() if rng.chance(lead_chance)]
        )

        forks = yield from find_forks(self._config, record, outcome, Rng(record.seed, "forks"))
        return FinishedGame(
            record, outcome, weights, copies, leads, before_reanalysis, play.reanalyze_use_outcome_targets, forks
        )

    def _turn_rng(self, turn: int) -> tuple[Rng, bool]:
        """Return a turn's RNG and its first draw, which is whether the search is cheap."""
        rng = Rng(self._record.seed, "turn", turn)
        return rng, rng.chance(cheap_chance(self._config, self._record.start.kind, turn))

    def _play_turns(self) -> GameCoroutine[None]:
        config, record, position = self._config, self._record, self._position
        stakes = record.start.stakes
        max_turns = min(config.play.max_moves_per_game, MAX_MOVES - len(record.start.line.moves))
        first_turn = len(record.moves)
        for turn in range(first_turn, max_turns):
            if position.finished or (record.start.stops_when_pass_alive and position.end_if_all_pass_alive()):
                break
            rng, cheap = self._turn_rng(turn)
            request, weight = draw_budget(
                config,
                position,
                stakes,
                rng,
                cheap=cheap,
                has_tree=turn > first_turn,
                last_win_losses=partial(record.win_losses_before, turn),
                hint_move=NO_MOVE if turn else record.start.hint_move,
            )
            result = yield from self._search(request, rng)
            side = NO_MOVE
            if rng.chance(config.play.side_position_prob):
                side = _if_game_goes_on(position, side_move(result.net_policy, rng, banned=result.move))
            position.play(result.move)
            record.add_turn(targets.pack(result, weight=weight, side_move=side, dither=rng.random()))
            self.rows_earned += weight * config.play.scale_data_weight
        record.add_end(hit_move_limit=not position.finished)

    def _reanalyse(
        self, cheap_turns: list[int], outcome: Outcome
    ) -> GameCoroutine[dict[int, tuple[float, float, int]]]:
        """Give some of the cheap turns a full search, and return `FinishedGame.before_reanalysis`."""
        config, record = self._config, self._record
        if not (cheap_turns or record.reanalyses):
            return {}
        turns, replay = summaries_of(record, outcome, reanalysed=False)[: len(record.moves)], record.replay()
        of_value = value_surprise(turns, outcome.white_values[:3], self._area, config.play)
        surprises = np.column_stack([np.maximum(turns["search_statistics"][:, 0], 0), of_value])
        for turn in pick_turns(cheap_turns, surprises, config.play, Rng(record.seed, "reanalysis picks")):
            if turn not in record.reanalyses:
                rng, before = Rng(record.seed, "reanalysis", turn), partial(record.win_losses_before, turn)
                request, weight = draw_budget(
                    config,
                    replay.at(turn),
                    record.start.stakes,
                    rng,
                    cheap=False,
                    has_tree=False,
                    last_win_losses=before,
                )
                result = yield from self._search(request, rng)
                record.add_reanalysis(turn, targets.pack(result, weight=weight, side_move=NO_MOVE, dither=rng.random()))
                self.rows_earned += max(0.0, weight - float(turns["weight"][turn])) * config.play.scale_data_weight
        return {
            turn: (surprises[turn, 0], surprises[turn, 1], int(turns["visits"][turn])) for turn in record.reanalyses
        }

    def _search_sides(self) -> GameCoroutine[None]:
        record = self._record
        stakes = without_advantage(record.start.stakes)
        replay = record.replay()
        while (index := len(record.searches)) < record.places:
            position = replay.at(*record.place(index))
            rng = Rng(record.seed, "side", index)
            visits = self._config.search.full_visits
            result = yield from self._search(
                SearchRequest(position, stakes, rng.request_seed(), visits, lcb_picks_move=True), rng
            )
            side = NO_MOVE
            if rng.chance(_SIDE_EXTENSION_CHANCE) and _if_game_goes_on(position, result.move) != NO_MOVE:
                position.play(result.move)
                evaluation = yield from evaluate(position, stakes, rng)
                side = _if_game_goes_on(position, side_move(evaluation.policy, rng))
            record.add_side(targets.pack(result, weight=1.0, side_move=side, dither=rng.random()))
            self.rows_earned += self._config.play.scale_data_weight

    def _search(self, request: SearchRequest, rng: Rng) -> GameCoroutine[SearchResult]:
        """Run a search that may become a row. Its result also has the net's raw evaluation of the position."""
        request.view_seed = rng.request_seed()
        self.may_switch_net = True
        result = yield from search(request)
        self.may_switch_net = False
        return result

    @property
    def _area(self) -> int:
        return self._position.width * self._position.height

    def _weights(self, summaries: NDArray[np.void], outcome: Outcome, not_reanalysed: list[int]) -> NDArray[np.float64]:
        turns, play = len(self._record.moves), self._config.play
        weights = np.ones(len(summaries))
        weights[:turns] = turn_weights(summaries[:turns], outcome.white_values[:3], self._area, play, not_reanalysed)
        return weights * play.scale_data_weight

    def _leads(self, searches: list[int]) -> GameCoroutine[dict[int, float]]:
        if not searches:
            return {}
        record = self._record
        replay = record.replay()
        white_leads = {}
        for index in searches:
            finder = KomiFinder(
                replay.at(*record.place(index)),
                [Seat(0, record.start.stakes)],
                self._config.play.estimate_lead_visits,
                Rng(record.seed, "lead", index),
                known=record.komi_evals.get(index),
                on_eval=partial(record.add_komi_eval, index),
            )
            white_leads[index] = yield from finder.white_lead()
        return white_leads


def _if_game_goes_on(position: Position, move: int) -> int:
    """Return `move` if the position after it can be searched, and otherwise `NO_MOVE`."""
    if move == NO_MOVE or position.turn + 1 >= MAX_MOVES:
        return NO_MOVE
    after = position.copy()
    after.play(move)
    return NO_MOVE if after.finished else move
