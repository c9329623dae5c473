"""Workers that freeze in the middle of any operation, wake as zombies, die and take each other's lanes."""

import threading
from contextlib import suppress
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from katafleet.storage import Fenced, Holder, ProgressReader, Tally, reconcile, release_lane
from tests.storage.doubles import (
    LAPSED,
    LEASE,
    FakeWorker,
    HookedStore,
    MemoryStore,
    new_job,
    new_match,
    published,
    result_of,
)

GAMES = 14
WORKERS = st.integers(0, 2)
STEPS = st.none() | st.integers(0, 45)
"""How many requests an operation makes before its process freezes. None lets it run to its end."""


class Killed(BaseException):
    pass


class Process:
    """Runs one operation at a time on a thread of its own, and only while the test waits for it."""

    def __init__(self, store, pid):
        self.store = HookedStore(store, self._step)
        self.holder = Holder.new().model_copy(update={"pid": pid})
        self.player = self.error = None
        self.busy = self.dead = False
        self._steps = None
        self._go, self._parked = threading.Semaphore(0), threading.Semaphore(0)

    def begin(self, operation, steps):
        def run():
            self._go.acquire()
            try:
                operation()
            except (Killed, Fenced):
                self.dead = True
            except Exception as error:
                self.error = error
            self.busy = False
            self._parked.release()

        self.busy = True
        threading.Thread(target=run, daemon=True).start()
        self.wake(steps)

    def wake(self, steps):
        self._steps = steps
        self._go.release()
        self._parked.acquire()
        if self.error:
            raise self.error

    def kill(self):
        self.dead = True
        if self.busy:
            self.wake(None)

    def _step(self, _):
        if self._steps == 0:
            self._parked.release()
            self._go.acquire()
        if self.dead:
            raise Killed
        if self._steps:
            self._steps -= 1


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = MemoryStore()
        self.job = None
        self.processes, self.everyone = {}, []
        self.moves_committed = {}
        self.patch = mock.patch(
            "katafleet.storage.lanes.progress.has_ended",
            lambda _, pid: pid < len(self.everyone) and self.everyone[pid].dead,
        )
        self.patch.start()

    @initialize(games=st.sampled_from([GAMES, GAMES, None]), new=st.sampled_from([new_job, new_match]))
    def submit(self, games, new):
        self.job = new(self.store, games=games)
        self.follower = ProgressReader(self.store, self.job.id)
        for worker in range(3):
            self.start(worker, None, LEASE, None)
            self.act(worker, "claim", 3, None)

    @rule(worker=WORKERS, lane=st.none() | st.integers(0, 3), lease=st.sampled_from([LEASE, LAPSED]), steps=STEPS)
    def start(self, worker, lane, lease, steps):
        if worker in self.processes:
            self.processes[worker].kill()
        process = self.processes[worker] = Process(self.store, len(self.everyone))
        self.everyone.append(process)

        def take():
            process.player = FakeWorker(process.store, self.job, lease, lane, process.holder)

        process.begin(take, steps)

    @rule(
        worker=WORKERS,
        what=st.sampled_from(["claim", "adopt", "adopt", "play", "leave"]),
        count=st.integers(1, 3),
        steps=STEPS,
    )
    def act(self, worker, what, count, steps):
        process = self.processes[worker]

        def play():
            process.player.play(finish=count - 1, release=what == "leave")
            for ticket, moves in process.player.moves.items():
                self.moves_committed[ticket] = max(moves, self.moves_committed.get(ticket, 0))
            process.dead = what == "leave"

        if process.busy:
            process.wake(steps)
        elif process.dead:
            self.start(worker, None, LEASE, steps)
        else:
            process.begin(play if what in ("play", "leave") else lambda: getattr(process.player, what)(count), steps)

    @rule(lane=st.integers(0, 3))
    def coordinator_releases(self, lane):
        release_lane(self.store, self.job, lane)

    @invariant()
    def no_game_is_published_twice_or_counted_early(self):
        rows, records = published(self.store, ".npz"), published(self.store, ".sgfs")
        assert len(set(records)) == len(records)
        assert len(set(rows)) == len(rows)
        assert set(rows) <= set(records)
        assert ProgressReader(self.store, self.job.id).read().games <= len(rows)
        progress = self.follower.read()
        if self.job.spec.match:
            assert progress.tally.games == progress.games
            assert (
                set(progress.tally.counts) <= set(Tally.of(map(result_of, records)).counts) or not self.job.spec.games
            )

    def teardown(self):
        try:
            if self.job:
                self.finish_the_job()
        finally:
            self.patch.stop()
            for process in self.everyone:
                with suppress(Exception):
                    process.kill()

    def finish_the_job(self):
        for process in self.everyone:
            process.kill()
        resumed = FakeWorker(self.store, self.job).drain()
        reconcile(self.store, self.job.id)
        self.no_game_is_published_twice_or_counted_early()
        games = published(self.store, ".npz")
        assert games == published(self.store, ".sgfs")
        assert ProgressReader(self.store, self.job.id).read().games == len(games)
        if self.job.spec.match:
            assert self.follower.read().tally == Tally.of(map(result_of, games))
        assert self.moves_committed.keys() <= set(games)
        assert all(moves >= self.moves_committed.get(ticket, 0) for ticket, moves in resumed.items())
        if self.job.spec.games:
            assert games == list(range(GAMES))


TestFleet = Fleet.TestCase
TestFleet.settings = settings(max_examples=120, stateful_step_count=40)
