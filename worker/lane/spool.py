"""Takes a worker's finished games from its engine to its lane, one bounded commit at a time."""

import logging
from dataclasses import replace

from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.storage import Job, Lane
from katafleet.storage.lanes.commits import NetEvals
from katafleet.worker.engine import Checkpoint
from katafleet.worker.lane.backlog import Backlog
from katafleet.worker.lane.engine_host import EngineHost
from katafleet.worker.lane.packing import pack_batch
from katafleet.worker.lane.stopping import StopDeadline
from katafleet.worker.lane.ticket_queue import TicketQueue

log = logging.getLogger(__name__)

FREE_DISCARDS = 2
GAMES_PER_DISCARD = 1000


class Spool:
    """The games that are finished but not yet committed. Only one thread may call `prepare` and `flush`."""

    def __init__(
        self, config: Config, gpu: str, lane: Lane, tickets: TicketQueue, host: EngineHost, deadline: StopDeadline
    ) -> None:
        self.backlog = Backlog(config)
        self.is_packing = False
        self.prepared_at = self.committed_at = clock.monotonic()
        self._config, self._gpu, self._deadline = config, gpu, deadline
        self._lane, self._tickets, self._host = lane, tickets, host
        self._first_games, self._discards = lane.last.games, 0
        self._in_commit = 0, 0
        """The games and rows of the commit that is being packed or is pending."""
        self._pending_seeds: set[int] = set()
        self._packing_seconds = 0.0

    def size(self) -> tuple[int, int]:
        """Returns the number of games and of rows."""
        (games, rows), in_commit = self._host.waiting(), self._in_commit
        return games + in_commit[0], rows + in_commit[1]

    def open_tickets(self) -> int:
        """Returns how many of its games still have open tickets in the lane, because they are not packed yet."""
        return self._host.waiting()[0] + (self._in_commit[0] if self.is_packing else 0)

    def flush(self) -> set[int]:
        """Writes the lane's pending commit, and returns the seeds of its games."""
        began = clock.monotonic()
        self._lane.flush()
        self.committed_at = clock.monotonic()
        self.backlog.note_commit(sum(self._in_commit), self._packing_seconds + self.committed_at - began)
        self._in_commit = 0, 0
        return self._pending_seeds

    def prepare(self, job: Job, *, is_closing: bool = False) -> None:
        """Packs the next commit. With `is_closing`, it releases the lane unless more finished games wait."""
        checkpoint = self._host.checkpoint(self.backlog.commit_size)
        self._in_commit = len(checkpoint.finished), sum(game.row_count for game in checkpoint.finished.values())
        self.is_packing, began = True, clock.monotonic()
        retracted = self._replace_retracted(checkpoint, job)
        batch, faults = pack_batch(checkpoint, self._config, self._host.net)
        for ticket, error in faults.items():
            self._discard(ticket, error, games=self._lane.last.games - self._first_games + len(batch.finished))
        backend, device = self._host.backend_and_device
        evals = self._host.take_evals().items()
        batch = replace(
            batch,
            discarded=[*batch.discarded, *retracted],
            precision=self._host.precision,
            backend=backend,
            device=device,
            gpu=self._gpu,
            net_evals=[NetEvals(net=origin.net, sha256=origin.net_sha256, evals=count) for origin, count in evals],
            retractions_seen=self._tickets.retractions.number,
        )
        release = is_closing and not self._host.waiting()[0]
        # Keep the open tickets until the record says that the job is over, since its limits may still be raised.
        self._lane.prepare(batch, release=release, drop_open=release and job.is_over)
        self._pending_seeds = {checkpoint.finished[ticket].seed for ticket in batch.finished}
        self.prepared_at = clock.monotonic()
        self.is_packing, self._packing_seconds = False, self.prepared_at - began

    def _replace_retracted(self, checkpoint: Checkpoint, job: Job) -> list[int]:
        """Takes out the finished games that were live when a retraction matched them, and returns their tickets."""
        retractions, tickets = self._tickets.retractions, []
        for ticket, game in list(checkpoint.finished.items()) if retractions.rules else ():
            if rule := retractions.spoiled_by(game.stints, job.name):
                del checkpoint.finished[ticket]
                self._tickets.replay(ticket, -rule)
                tickets.append(ticket)
        if tickets:
            log.info(f"{len(tickets):,} finished games are retracted, and others are played in their place")
        return tickets

    def _discard(self, ticket: int, error: KatafleetError, games: int) -> None:
        """Replaces a game that failed its checks, or fails the worker if that happens too often.

        If the game were kept, it would stop each worker that resumed it, and in time the whole fleet.
        """
        self._discards += 1
        self._tickets.replay(ticket, self._discards)
        if self._discards > FREE_DISCARDS + games // GAMES_PER_DISCARD:
            self._deadline.fail(error)
        else:
            log.warning(f"game {ticket} is discarded, and another is played in its place: {error}")
