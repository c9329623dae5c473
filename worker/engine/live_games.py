"""An engine's account of its games: which ticket plays where, with which net, and which games have finished."""

import heapq
import logging
import threading
from collections.abc import Callable

from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.data.encoding import EncodedGame
from katafleet.worker.engine.messages import Begin, Ended, Event, Loops, NetReleased, SaveRefused, UseNet
from katafleet.worker.engine.open_nets import OpenNet, OpenNets
from katafleet.worker.engine.tickets import Checkpoint, Ticket
from katafleet.worker.games.forks import ForkPool, WaitingFork

log = logging.getLogger(__name__)


class LiveGames:
    """Has a game begun for each ticket, and holds its result until a checkpoint takes it.

    Only the engine's thread may call `follow_net` and `begin_games`.
    """

    def __init__(
        self,
        capacity: int,
        nets: OpenNets,
        forks: ForkPool | None,
        next_ticket: Callable[[], Ticket | None],
        stint_of: Callable[[Origin], Stint],
        on_idle: Callable[[], None],
    ) -> None:
        """`forks` is None in a match, whose games neither fork nor change their nets."""
        self.games = self.rows = self.bad_saves = 0
        self.waiting_rows = 0
        """The number of rows in the finished games that no checkpoint has taken yet."""
        self._nets, self._forks = nets, forks
        self._next_ticket, self._stint_of, self._on_idle = next_ticket, stint_of, on_idle
        self._lock = threading.Lock()
        self._free = list(range(capacity))
        """A heap of the unused game indices. The lowest ones are spread evenly over the threads and processes."""
        self._tickets: dict[int, int] = {}
        """The ticket number of each live game, by its index."""
        self._finished: dict[int, EncodedGame] = {}
        self._nets_in_use: dict[int, OpenNet] = {}
        self._last_sent: tuple[OpenNet, Stint] | None = None

    def __len__(self) -> int:
        return len(self._tickets)

    @property
    def waiting_games(self) -> int:
        return len(self._finished)

    def follow_net(self, loops: Loops) -> None:
        """Tell the loops of a new net, if there is one."""
        if self._forks and not (self._last_sent and self._last_sent[0] is self._nets.newest):
            net = self._nets.use_newest()
            self._nets_in_use[net.batches.queue] = net
            self._send_net(loops, net)

    def _send_net(self, loops: Loops, net: OpenNet) -> None:
        stint = self._stint_of(net.loaded.origin)
        if (net, stint) != self._last_sent:
            self._last_sent = net, stint
            loops.obey(UseNet(net.batches.route, net.loaded.traits, stint))

    def begin_games(self, loops: Loops) -> None:
        """Start or resume a game at every free index, for as long as there are tickets."""
        while self._free and (ticket := self._next_ticket()):
            with self._lock:
                index = heapq.heappop(self._free)
                self._tickets[index] = ticket.number
            if self._last_sent:  # a stint also says which retractions were known when it began
                self._send_net(loops, self._last_sent[0])
            loops.obey(Begin(index, ticket, self._forks.take() if self._forks and ticket.saved is None else None))

    def note(self, event: Event) -> None:
        match event:
            case Ended():
                self._finish(event)
            case NetReleased(queue):
                self._nets.release(self._nets_in_use.pop(queue))
            case SaveRefused(ticket, reason):
                log.warning(f"saved game {ticket} cannot be resumed, and starts again: {reason}")
                with self._lock:
                    self.bad_saves += 1

    def _finish(self, ended: Ended) -> None:
        game = ended.game
        for fork in ended.forks:
            assert self._forks is not None
            self._forks.add(WaitingFork(fork, game.seed))
        with self._lock:
            self._finished[self._tickets.pop(ended.index)] = game
            heapq.heappush(self._free, ended.index)
            self.games += 1
            self.rows += game.row_count
            self.waiting_rows += game.row_count
        if not self._tickets:
            self._on_idle()

    def checkpoint(self, loops: Loops) -> Checkpoint:
        saves = loops.saves()
        with self._lock:
            finished, self._finished, self.waiting_rows = self._finished, {}, 0
            return Checkpoint(finished, {ticket: saves[ticket] for ticket in self._tickets.values() if ticket in saves})
