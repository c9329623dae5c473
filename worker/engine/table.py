"""One engine thread's games, and the round that keeps their batches going."""

import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

import numpy as np

from nn import Sample
from nn.batch import Inputs, Outputs
from nn.buckets import rows_worth_sending
from worker.engine.player import Player
from worker.engine.roster import LiveGame, Roster
from worker.games import FinishedGame
from worker.search.forest import Forest
from worker.search.requests import Request, Result

MOST_ROUNDS = 64
"""Games on tiny boards can run on the cache alone. After this many results each, the batch leaves without them."""

_GAME_LOGIC = threading.Lock()
"""Games are Python, so they take turns anyway. Without this, every small NumPy call would hand the GIL around."""


@dataclass(eq=False)
class Batch:
    """The games that share one slot of the evaluator. While a net changes, they share that slot of each net."""

    slot: int
    free_seats: list[int]
    seats: dict[int, "_Seat"] = field(default_factory=dict)
    submitted: list[Player] = field(default_factory=list)
    ready: list[int] = field(default_factory=list)
    """Seats whose results their games have yet to get."""
    held: dict[Player, list[int]] = field(default_factory=dict)
    """Seats whose questions are in that net's inputs, but were not sent."""


@dataclass(eq=False)
class _Seat:
    live: LiveGame
    script: Generator[Request, Result, FinishedGame]
    moves_counted: int


class Table:
    def __init__(
        self,
        forest: Forest,
        roster: Roster,
        batches: list[Batch],
        has_turn: Callable[[Batch], bool],
        switch_mid_game: bool,
    ) -> None:
        self.forest = forest
        self.moves = 0
        self.host_seconds = 0.0
        self._roster = roster
        self._batches = batches
        self._has_turn = has_turn
        self._switch_mid_game = switch_mid_game

    def play_round(self) -> bool:
        """Take each batch's answers and send its next questions, while the device runs the others. False if idle."""
        for batch in self._batches:
            self._wait(batch)
            began = time.thread_time()
            asked = self._prepare(batch)
            rows = {player: self._hold_back(batch, player, count) for player, count in asked.items() if count}
            self.host_seconds += time.thread_time() - began
            for player, count in rows.items():
                player.evaluator.slots[batch.slot].submit(count)
                batch.submitted.append(player)
        return any(batch.seats for batch in self._batches)

    def drain(self) -> None:
        for batch in self._batches:
            self._wait(batch)

    def _wait(self, batch: Batch) -> None:
        while batch.submitted:
            player = batch.submitted.pop()
            slot = player.evaluator.slots[batch.slot]
            slot.wait()
            inputs = Inputs(*(array[:1].copy() for array in vars(slot.inputs).values()))
            outputs = Outputs(*(array[:1].copy() for array in vars(slot.outputs).values()))
            self._roster.add_sample(player, Sample(player.evaluator.net, player.evaluator.half, inputs, outputs))

    def _prepare(self, batch: Batch) -> dict[Player, int]:
        """Bring every game to its next evaluation, so that the batch is full. Returns each net's number of rows."""
        rows: dict[Player, int] = {}
        unanswered = set(batch.ready)
        while batch.held:
            player, seats = batch.held.popitem()
            self.forest.move_to_front(seats, player.evaluator.slots[batch.slot].inputs)
            rows[player] = len(seats)
            unanswered.update(seats)
        self._step(batch, [seat for seat in batch.seats if seat not in unanswered], rows)
        for _ in range(MOST_ROUNDS):
            asking = self._run_games(batch)
            if not asking:
                break
            self._step(batch, asking, rows)
        return rows

    def _hold_back(self, batch: Batch, player: Player, count: int) -> int:
        """Let rows wait a round if that beats padding, as it may when two nets share a batch. Returns how many go."""
        sent = rows_worth_sending(count, player.evaluator.buckets)
        if sent < count:
            batch.held[player] = self.forest.asking_from(sent, self._by_player(batch, list(batch.seats))[player])
        return sent

    def _run_games(self, batch: Batch) -> list[int]:
        """Hand over the results that are ready and fill the free seats. Returns the seats that have new requests."""
        if not (batch.ready or batch.free_seats):
            return []
        with _GAME_LOGIC:
            ready, batch.ready = batch.ready, []
            asking = [seat for seat in ready if self._ask_next(batch, seat, self.forest.result(seat))]
            while batch.free_seats and self._has_turn(batch) and (live := self._roster.begin()):
                seat = batch.free_seats.pop()
                batch.seats[seat] = _Seat(live, live.game.play(), live.game.moves_played)
                if self._ask_next(batch, seat, None):
                    asking.append(seat)
        return asking

    def _step(self, batch: Batch, seats: list[int], rows: dict[Player, int]) -> None:
        for player, group in self._by_player(batch, seats).items():
            slot, games = player.evaluator.slots[batch.slot], np.array(group, np.int64)
            rows[player], ready = self.forest.step(games, player.traits, slot.inputs, slot.outputs, rows.get(player, 0))
            batch.ready += ready

    def _by_player(self, batch: Batch, seats: list[int]) -> dict[Player, list[int]]:
        if seats and (player := self._roster.only_player()):  # asking each game takes a quarter of a round's Python
            return {player: seats}
        groups: dict[Player, list[int]] = {}
        for seat in seats:
            groups.setdefault(batch.seats[seat].live.player, []).append(seat)
        return groups

    def _ask_next(self, batch: Batch, number: int, result: Result | None) -> bool:
        """Run a game on to its next request, and start that. False if the game has ended instead."""
        seat = batch.seats[number]
        live = seat.live
        try:
            request = next(seat.script) if result is None else seat.script.send(result)
        except StopIteration as end:
            del batch.seats[number]
            batch.free_seats.append(number)
            self._roster.finish(live, end.value)
            return False
        finally:
            self.moves += live.game.moves_played - seat.moves_counted
            seat.moves_counted = live.game.moves_played
        if live.player is not self._roster.newest and self._switch_mid_game and live.game.may_switch_net:
            self._roster.move_to_newest(live)
        self.forest.start(number, request, live.player.traits)
        return True
