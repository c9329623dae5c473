"""One game between two bots, as a coroutine that yields requests to the engine."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from katafleet.configs import Config
from katafleet.configs.schema.match import MatchConfig
from katafleet.worker.games.coroutines import GameCoroutine, Seat, search
from katafleet.worker.games.komi import playable_komi
from katafleet.worker.games.match.finished import Ending, FinishedMatchGame
from katafleet.worker.games.match.limits import turn_limits
from katafleet.worker.games.match.record import MatchRecord, MatchStart, Turn
from katafleet.worker.games.opening import Opening
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.setup import draw_setup
from katafleet.worker.go import BLACK, MAX_MOVES, NO_MOVE, WHITE, AreaModes, Position
from katafleet.worker.search.requests import SearchRequest, Stakes

if TYPE_CHECKING:
    from katafleet.worker.games.start_positions import StartPositions

TREES = 2
"""The number of search trees in a game: one for Black and one for White."""
_KOMI_BONUS_STEP = 0.5


class MatchGame:
    """A game between two bots, made by a `MatchGameMaker`. Run `play` once. Each request names its bot."""

    rows_earned = 0.0

    def __init__(
        self,
        config: Config,
        record: MatchRecord,
        pair: tuple[int, int],
        area_modes: AreaModes,
        starts: StartPositions | None,
    ) -> None:
        assert config.match is not None
        self._config, self._match, self._record = config, config.match, record
        self._area_modes = area_modes
        self._seats = {BLACK: _seat(config.match, pair[0]), WHITE: _seat(config.match, pair[1])}
        self._opening: Opening | None = None
        if record.match_start is None:
            rng = Rng(record.seed, "setup")
            self._opening = Opening(config, draw_setup(config, starts, None, rng), rng, self._seats)
            self._position = self._opening.position
        else:
            self._position = record.start.position()
            self._position.play_all(record.moves)

    @property
    def position(self) -> Position:
        """The position of the game itself, even while a copy with another komi is being searched."""
        opening = self._opening
        return self._position if opening is None else opening.position

    @property
    def moves_played(self) -> int:
        """The number of searched moves, including those from before a restart."""
        return len(self._record.turns)

    @property
    def is_set_up(self) -> bool:
        """Whether the opening is over, so that the searched turns have begun."""
        return self._opening is None

    def save(self) -> bytes | None:
        """Serialize the game so far, or return None if it has no state beyond its seed. It is thread-safe."""
        return self._record.save()

    def play(self) -> GameCoroutine[FinishedMatchGame]:
        record, black, white = self._record, self._seats[BLACK].bot, self._seats[WHITE].bot
        if self._opening is not None:
            start = yield from self._opening.play(self._area_modes)
            record.add_match_start(MatchStart(black=black, white=white, start=start))
            self._position, self._opening = self._opening.position, None

        keeps_trees = black != white and not self._match.clear_bot_before_search
        max_turns = min(self._config.play.max_moves_per_game, MAX_MOVES - len(record.start.line.moves))
        first_turn = len(record.turns)
        while (ending := self._ending(max_turns)) is None:
            yield from self._play_turn(keeps_trees=keeps_trees, has_searched=len(record.turns) >= first_turn + TREES)
        return FinishedMatchGame.of(record, self._position, ending, self._config.search)

    def _ending(self, max_turns: int) -> Ending | None:
        position, turns = self._position, self._record.turns
        if last_mover_resigns(self._match, turns, position):  # even after a move that ended the game
            return "resignation"
        if position.finished:
            return "no_result" if position.no_result else "score"
        if len(turns) >= max_turns:
            return "move_limit"
        return "score" if position.end_if_all_pass_alive() else None

    def _play_turn(self, *, keeps_trees: bool, has_searched: bool) -> GameCoroutine[None]:
        position, start, turns = self._position, self._record.start, self._record.turns
        is_white, seat = position.to_move == WHITE, self._seats[position.to_move]
        hint_move = NO_MOVE if turns else start.hint_move
        last_moves = [*start.line.moves[-3:], *(turn.move for turn in turns[-3:])][-3:]
        settings = self._match.bots[seat.bot].search
        limits = turn_limits(settings, last_moves, keeps_trees=keeps_trees, hinted=hint_move != NO_MOVE)
        own_last = turns[-2] if len(turns) >= 2 else None
        bonus = next_komi_bonus(self._match, own_last, is_white)
        searched = position
        if bonus:
            searched = position.copy()
            searched.komi = playable_komi(position.komi + (bonus if is_white else -bonus), position)
        request = SearchRequest(
            searched,
            seat.stakes_in(position),
            Rng(self._record.seed, "turn", len(turns)).request_seed(),
            limits.visits,
            keep_tree=keeps_trees and has_searched and own_last is not None and bonus == own_last.mover_komi_bonus,
            lcb_picks_move=True,
            bot=seat.bot,
            tree=int(is_white),
            hint_move=hint_move,
            playouts=limits.playouts,
        )
        began = time.perf_counter()
        result = yield from search(request)
        seconds, values = time.perf_counter() - began, result.values
        position.play(result.move)
        chances = values.white_win, values.white_loss, values.no_result
        self._record.add_turn(Turn(result.move, result.visits, *chances, values.white_score, bonus, seconds))


def _seat(match: MatchConfig, bot: int) -> Seat:
    search = match.bots[bot].search
    values = search.draw_equivalent_wins_for_white, search.no_result_utility_for_white
    advantage, side = search.playout_doubling_advantage, search.playout_doubling_advantage_pla
    if side is None:
        return Seat(bot, Stakes(*values), mover_playout_advantage=advantage)
    return Seat(bot, Stakes(*values, white_playout_advantage=advantage if side.startswith("W") else -advantage))


def last_mover_resigns(match: MatchConfig, turns: Sequence[Turn], position: Position) -> bool:
    """Whether the player who just moved resigns.

    The searches of both bots must show it losing on each of the last `resignConsecTurns` turns, and the turns played
    must exceed a fifth of the board's area.
    """
    min_turns = max(match.resign_consec_turns, 2 + position.width * position.height // 5)
    if not match.allow_resignation or len(turns) < min_turns:
        return False
    sign = 1 if position.to_move == BLACK else -1
    return all(sign * turn.white_win_loss < match.resign_threshold for turn in turns[-match.resign_consec_turns :])


def next_komi_bonus(match: MatchConfig, own_last: Turn | None, is_white: bool) -> float:
    """The points of komi in its own favour that a bot assumes in its next search (KataGo's dynamic self-komi).

    The bonus rises if the bot's win rate was too low on its last turn, and falls if it was too high.
    """
    bonus = 0.0
    if own_last is not None:
        win_loss = own_last.white_win_loss if is_white else -own_last.white_win_loss
        steps = (win_loss < match.dynamic_self_komi_win_loss_min) - (win_loss > match.dynamic_self_komi_win_loss_max)
        bonus = own_last.mover_komi_bonus + steps * _KOMI_BONUS_STEP
    return min(max(bonus, match.dynamic_self_komi_bonus_min), match.dynamic_self_komi_bonus_max)
