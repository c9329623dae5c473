"""The device's side of a worker: the engine, the thread that loads nets for it, and the check of what it plays."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields, replace
from typing import Any
from weakref import WeakKeyDictionary

from katafleet.configs import Config
from katafleet.nn import Net, NonFiniteError
from katafleet.nn.batch import Inputs
from katafleet.nn.play_check import NetFault, find_mismatch, find_net_fault
from katafleet.nn.precision import Precision
from katafleet.storage import Job, NetRef, Store, StoreUnavailable, bot_nets
from katafleet.worker.counters import BoardView, Counters
from katafleet.worker.engine import Checkpoint, Engine, EnginePlan, LoadedNet, Ticket
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.games.start_positions import StartPositions
from katafleet.worker.lane.backend_picker import BackendPicker, WorkerMustEnd
from katafleet.worker.lane.checked_games import CheckedGames
from katafleet.worker.lane.faults import DeviceFault
from katafleet.worker.lane.net_loader import NetLoader
from katafleet.worker.lane.status import LaneSpec, SharedStatus
from katafleet.worker.lane.wakeup import Wakeup

log = logging.getLogger(__name__)

BOARDS = 4
HALT_SECONDS = 5.0
"""An engine that takes longer to stop is compiling or hung. Its games are saved as they stand."""
EVALS_PER_CHECKED_ROW = 1000
"""Where the net itself runs on the CPU, this keeps the check far below 1% of the work."""


@dataclass(frozen=True)
class _Games:
    checked: CheckedGames
    forks: ForkPool
    seed: int


class EngineHost:
    """Keeps an engine on the net that is wanted, or on the last good one, and lets out only play that was checked.

    One thread calls `checkpoint` and `recover`. `on_change` is called, from any, when there is something to act on.
    """

    def __init__(
        self,
        spec: LaneSpec,
        store: Store,
        job: Job,
        config: Config,
        starts: StartPositions | None,
        shared: SharedStatus,
        on_change: Callable[[], None],
    ) -> None:
        self.plan: EnginePlan | None = None
        """Known before the first net has been compiled."""
        self.net: NetRef | None = None
        """The net that new games use, which in a match is the last bot's. None while there is no engine."""
        self.wanted: NetRef | None = None
        self.precision = ""
        """As a commit records it."""
        self._picker: BackendPicker | None = None
        self.is_timing = False
        """While the back ends are timed, play must leave the device alone."""
        self.must_end = False
        """The worker is to save its games and end, so that another process can take its place."""
        self.config, self._starts, self._shared, self._on_change = config, starts, shared, on_change
        self._bots, self._pairing_seed = bot_nets(job), job.seed
        self._engine: Engine | None = None
        self._games: _Games | None = None
        self._loaded: WeakKeyDictionary[Net, tuple[NetRef, Precision]] = WeakKeyDictionary()
        """Each net's announcement, and the precision that it plays in."""
        self._to_withdraw: deque[tuple[NetRef, NetFault]] = deque()
        self._earlier_counters: Counters | None = None
        self._evals_checked = 0
        self._load_failure: Exception | None = None
        self.device_fault: DeviceFault | None = None
        self._started = self._halted = False
        self._lock = threading.Lock()
        self._changing_engine = threading.Lock()
        """Held for long, so only by the threads that load nets and commit."""
        self._news = Wakeup()
        self._stopper = threading.Thread(target=self._stop_engine, name="lane-stopper", daemon=True)
        threading.Thread(target=self._follow_nets, args=(spec, store, job), name="lane-nets", daemon=True).start()

    @property
    def backend_and_device(self) -> tuple[str, str]:
        """Their names, once they are known."""
        return (self._picker.chosen.name, self._picker.chosen.device) if self._picker else ("", "")

    def want(self, net: NetRef | None) -> None:
        if net != self.wanted:
            self.wanted = net
            self._news.ring()

    def connect(self, next_ticket: Callable[[], Ticket | None], forks: ForkPool, seed: int) -> None:
        """Say where games come from. A net can load before that."""
        self._games = _Games(CheckedGames(next_ticket), forks, seed)
        self._news.ring()

    def start(self) -> None:
        """Start the engine, if there is one by now and it has not been started."""
        with self._lock:
            if self._engine and not (self._started or self._halted):
                self._started = True
                self._engine.start()

    def check(self) -> None:
        """Raise what ended play for good, or kept it from starting."""
        if failure := self.device_fault or (None if self._halted else self._load_failure):
            raise failure
        if engine := self._engine:
            _non_finite_answer(engine)

    def halt(self, *, wait: bool) -> None:
        with self._lock:
            if not self._halted:
                self._halted = True
                self._news.ring()
                self._stopper.start()
        if wait:
            self._stopper.join(HALT_SECONDS)

    def set_paused(self, paused: bool) -> None:
        if engine := self._engine:
            (engine.pause if paused else engine.resume)()

    def waiting(self) -> tuple[int, int]:
        """The finished games, and their rows, that the next checkpoint will bring."""
        engine, games = self._engine, self._games
        earlier = (games.checked.finished_games, games.checked.finished_rows) if games else (0, 0)
        if engine is None or self.device_fault:
            return earlier
        return earlier[0] + engine.finished_games(), earlier[1] + engine.finished_rows()

    def started_games(self) -> int:
        """Those that had not finished by the last checkpoint."""
        return self._games.checked.started if self._games else 0

    def checkpoint(self) -> Checkpoint:
        """The games as of now or, if the device's answers are wrong, as of its last good check."""
        if self._games is None:
            return Checkpoint({}, {})
        self._check_play(self._games)
        return self._games.checked.take()

    def recover(self) -> None:
        """If play has ended on a non-finite answer, find out whose fault that is, and act on it."""
        if self._games and self._engine and self._failed_answer(self._engine):
            self._check_play(self._games)

    def counters(self) -> Counters | None:
        """Over all the engines that it has had."""
        with self._lock:
            engine, earlier = self._engine, self._earlier_counters
        return _sum(earlier, engine.counters()) if engine else earlier

    def boards(self) -> list[BoardView]:
        return engine.boards(BOARDS) if (engine := self._engine) else []

    @staticmethod
    def _failed_answer(engine: Engine) -> NonFiniteError | None:
        try:
            return _non_finite_answer(engine)
        except Exception:  # which `check` raises, while the games are still saved
            return None

    def _check_play(self, games: _Games) -> None:
        if (engine := self._engine) is None or self.device_fault:
            return
        # In this order, so that the samples are no older than the games.
        non_finite, checkpoint, samples = self._failed_answer(engine), engine.checkpoint(), engine.samples()
        before, self._evals_checked = self._evals_checked, engine.counters().evals
        for sample in samples:
            if mismatch := find_mismatch(sample, (self._evals_checked - before) // EVALS_PER_CHECKED_ROW):
                if self._blames_net(sample.net, mismatch.inputs, mismatch.description):
                    self._retire(engine, games)
                return
        if non_finite is None:
            games.checked.accept(checkpoint)
            return
        assert non_finite.net is not None and non_finite.inputs is not None
        if self._blames_net(non_finite.net, non_finite.inputs, "it gave non-finite answers, and the CPU does not"):
            games.checked.accept(checkpoint)
            self._retire(engine, games)

    def _blames_net(self, net: Net, inputs: Inputs, symptom: str) -> bool:
        ref, precision = self._loaded[net]
        if fault := find_net_fault(net, inputs, precision):
            self._to_withdraw.append((ref, fault))
        else:
            self.device_fault = DeviceFault(
                f"the device went wrong while it played the net {ref.name}: {symptom}. Nothing that it played since "
                "its last good check was kept. Test it with `katafleet doctor`"
            )
            self._on_change()
        return fault is not None

    def _retire(self, engine: Engine, games: _Games) -> None:
        with self._changing_engine:
            engine.stop()
            games.checked.start_over()
            games.forks.drop_uncommitted()
            with self._lock:
                self._earlier_counters = _sum(self._earlier_counters, engine.counters())
                self._engine, self.net, self._started, self._evals_checked = None, None, False, 0
                self._shared.update(net=None, net_announced=None)
        self._news.ring()

    def _stop_engine(self) -> None:
        if engine := self._engine:
            engine.stop()

    def _follow_nets(self, spec: LaneSpec, store: Store, job: Job) -> None:
        try:
            picker = BackendPicker(spec, store, self.config, self._shared, lambda: self._halted, self._set_timing)
            self._picker = picker
            loader = NetLoader(spec, picker, store, job, self.config, self._shared, self._set_plan)
            with closing(loader):
                while not self._halted:
                    with suppress(StoreUnavailable):  # which the thread that commits reports
                        self._catch_up(loader)
                        picker.review()
                    self._news.wait(self.config.fleet.store_poll_seconds)
        except WorkerMustEnd:
            self.must_end = True
        except Exception as error:
            self._load_failure = error
        self._on_change()

    def _set_timing(self, is_timing: bool) -> None:
        self.is_timing = is_timing
        self._on_change()

    def _set_plan(self, plan: EnginePlan) -> None:
        self.plan = plan
        self._on_change()

    def _catch_up(self, loader: NetLoader) -> None:
        wanted, playing = self.wanted, self.net
        while self._to_withdraw:
            loader.withdraw(*self._to_withdraw[0])
            self._to_withdraw.popleft()
        if wanted is None:
            return
        if self._bots:
            if playing is None and (players := loader.load_bots(self._bots)):
                self._play(self._bots, players)
        elif playing is None:
            if loaded := loader.load_latest_usable(wanted):
                self._play([loaded[0]], [loaded[1]])
        elif playing.tag == wanted.tag:
            with self._lock:
                if self.net is playing:
                    self.net = wanted
                    self._shared.update(net_announced=wanted.announced)
        elif player := loader.load(wanted):
            self._play([wanted], [player])

    def _play(self, refs: Sequence[NetRef], players: Sequence[LoadedNet]) -> None:
        """One of each for each bot."""
        while not (self._games or self._halted):
            self._news.wait(self.config.fleet.store_poll_seconds)
        for ref, player in zip(refs, players, strict=True):
            self._loaded[player.evaluator.net] = ref, player.evaluator.precision
        ref, self.precision = refs[-1], ",".join(sorted({player.evaluator.precision for player in players}))
        with self._changing_engine, self._lock:
            if self._engine and not self._halted:
                self._engine.switch(players[-1])
                self._note_net(ref)
                log.info(f"switched to the net {ref.name}")
                return
        if self._halted or not (self._games and self.plan):
            for player in set(players):
                player.evaluator.close()
            return
        games, plan = self._games, self.plan
        engine = Engine(
            self.config,
            plan,
            players,
            games.checked.next_ticket,
            seed=games.seed,
            pairing_seed=self._pairing_seed,
            starts=self._starts,
            forks=games.forks,
            on_idle=self._on_change,
        )
        with self._lock:
            if self._halted:
                engine.stop()
                return
            self._engine = engine
            self._note_net(ref)
        if self._earlier_counters:
            log.info(f"playing on with the net {ref.name}")
        self._shared.update(games_in_flight=plan.games, threads=plan.threads)
        self._news.ring()  # another net may have been announced meanwhile
        self._on_change()

    def _note_net(self, ref: NetRef) -> None:
        self.net = ref
        self._shared.update(net=ref.name, net_announced=ref.announced)


def _non_finite_answer(engine: Engine) -> NonFiniteError | None:
    """Raises any other failure."""
    try:
        engine.check()
    except NonFiniteError as error:
        if error.net is None or error.inputs is None:
            raise
        return error
    return None


def _sum(earlier: Counters | None, later: Counters) -> Counters:
    if earlier is None:
        return later
    pairs = {field.name: (getattr(earlier, field.name), getattr(later, field.name)) for field in fields(later)}
    sums: dict[str, Any] = {
        name: dict(Counter(a) + Counter(b)) if isinstance(a, dict) else a + b for name, (a, b) in pairs.items()
    }
    return replace(Counters(**sums), live_games=later.live_games)
