"""The device's side of a worker: the engine, the thread that loads its nets, and the checks of its results."""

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
from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.counters import BOARDS_IN_STATUS, BoardView, Counters
from katafleet.worker.engine import Checkpoint, Engine, EnginePlan, LoadedNet, Ticket
from katafleet.worker.engine.game_processes import GameProcesses
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.games.start_positions import StartPositions
from katafleet.worker.lane.backend_picker import BackendPicker, WorkerMustEnd
from katafleet.worker.lane.checked_games import CheckedGames
from katafleet.worker.lane.faults import DeviceFault, DeviceWatch
from katafleet.worker.lane.net_loader import NetLoader
from katafleet.worker.lane.status import LaneSpec, SharedStatus
from katafleet.worker.lane.wakeup import Wakeup

log = logging.getLogger(__name__)

HALT_SECONDS = 5.0
"""How long to wait for an engine to stop. A slower one is compiling or hung, and its games are saved as they stand."""
EVALS_PER_CHECKED_ROW = 1000
"""One row is checked per this many evaluations, so that checks cost far below 1% even if the net runs on the CPU."""


@dataclass(frozen=True)
class _Games:
    checked: CheckedGames
    forks: ForkPool
    seed: int


class EngineHost:
    """Runs an engine on the wanted net, or on the last good one, and hands out only games that have been checked.

    Only one thread may call `checkpoint` and `recover`. `on_change` is called, from any thread, when the state changes.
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
        watch: DeviceWatch | None,
    ) -> None:
        self.plan: EnginePlan | None = None
        """The engine's plan, which is set before the first net is compiled."""
        self.net: NetRef | None = None
        """The net that new games use, which in a match is the last bot's. None while there is no engine."""
        self.wanted: NetRef | None = None
        self.precision = ""
        """The precision of the nets in play, in the form that a commit records."""
        self._picker: BackendPicker | None = None
        self.is_timing = False
        """True while the back ends are being timed, during which play must pause."""
        self.must_end = False
        """True if the worker must save its games and end, so that a new process can replace it."""
        self.config, self._starts, self._shared, self._on_change = config, starts, shared, on_change
        self._bots, self._pairing_seed = bot_nets(job), job.seed
        self._job_name, self._watch = job.name, watch
        self.retractions_seen = 0
        """The number of the last retraction that the worker knows of, which games record."""
        self._engine: Engine | None = None
        self._processes: GameProcesses | None = None
        """The first engine's game processes, which load while its net does."""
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
        """This lock can be held for a long time, so only the net-loading and committing threads take it."""
        self._wakeup = Wakeup()
        self._stopper = threading.Thread(target=self._stop_engine, name="lane-stopper", daemon=True)
        threading.Thread(target=self._follow_nets, args=(spec, store, job), name="lane-nets", daemon=True).start()

    @property
    def backend_and_device(self) -> tuple[str, str]:
        """The names of the back end and the device, or empty strings until they are known."""
        return (self._picker.chosen.name, self._picker.chosen.device) if self._picker else ("", "")

    def want(self, net: NetRef | None) -> None:
        """Asks the net-loading thread to switch to this net."""
        if net != self.wanted:
            self.wanted = net
            self._wakeup.wake()

    def connect(self, next_ticket: Callable[[], Ticket | None], forks: ForkPool, seed: int) -> None:
        """Sets the source of the engine's tickets and forks. A net can already load before this is called."""
        self._games = _Games(CheckedGames(next_ticket), forks, seed)
        self._wakeup.wake()

    def start(self) -> None:
        """Starts the engine, if it exists by now and has not been started."""
        with self._lock:
            if self._engine and not (self._started or self._halted):
                self._started = True
                self._engine.start()

    def check(self) -> None:
        """Raises the error that ended play for good or kept it from starting, if there is one."""
        self._ask_driver(fresh=False)
        if failure := self.device_fault or (None if self._halted else self._load_failure):
            raise failure
        if engine := self._engine:
            _non_finite_error(engine)

    def halt(self, *, wait: bool) -> None:
        """Stops the engine and the loading of nets. With `wait`, waits up to `HALT_SECONDS` for the engine."""
        with self._lock:
            if not self._halted:
                self._halted = True
                self._wakeup.wake()
                self._stopper.start()
        if wait:
            self._stopper.join(HALT_SECONDS)

    def set_paused(self, paused: bool) -> None:
        if engine := self._engine:
            (engine.pause if paused else engine.resume)()

    def waiting(self) -> tuple[int, int]:
        """Returns the number of finished games, and of their rows, that wait for a checkpoint."""
        engine, games = self._engine, self._games
        earlier = (games.checked.finished_games, games.checked.finished_rows) if games else (0, 0)
        if engine is None or self.device_fault:
            return earlier
        return earlier[0] + engine.finished_games(), earlier[1] + engine.finished_rows()

    def started_games(self) -> int:
        """Returns how many games are live, or are finished and still wait for a checkpoint."""
        return self._games.checked.started if self._games else 0

    def checkpoint(self, size: int) -> Checkpoint:
        """Returns the games as of now or, if the device's results are wrong, as of the last check that passed.

        Finished games beyond `size`, which counts games and rows, wait for the next call.
        """
        if self._games is None:
            return Checkpoint({}, {})
        self._check_play(self._games)
        return self._games.checked.take(size)

    def recover(self) -> None:
        """If a non-finite result has ended play, withdraws the net or records a device fault, whichever is to blame."""
        if self._games and self._engine and self._non_finite_or_none(self._engine):
            self._check_play(self._games)

    def counters(self) -> Counters | None:
        """Returns the counters, summed over all the engines that this worker has had."""
        with self._lock:
            engine, earlier = self._engine, self._earlier_counters
        return _sum(earlier, engine.counters()) if engine else earlier

    def take_evals(self) -> Counter[Origin]:
        """Returns how many positions each net has evaluated since the last call."""
        return engine.take_evals() if (engine := self._engine) else Counter()

    def _stint_of(self, origin: Origin) -> Stint:
        return Stint(origin=origin, job=self._job_name, retractions_seen=self.retractions_seen)

    def boards(self) -> list[BoardView]:
        return engine.boards(BOARDS_IN_STATUS) if (engine := self._engine) else []

    @staticmethod
    def _non_finite_or_none(engine: Engine) -> NonFiniteError | None:
        try:
            return _non_finite_error(engine)
        except Exception:  # `check` raises it later, and the games must still be saved
            return None

    def _check_play(self, games: _Games) -> None:
        """Accepts the engine's checkpoint if sampled results match the CPU's and the driver has found no fault."""
        if (engine := self._engine) is None or self.device_fault:
            return
        # In this order, so that the samples are no older than the games.
        non_finite, checkpoint, samples = self._non_finite_or_none(engine), engine.checkpoint(), engine.samples()
        before, self._evals_checked = self._evals_checked, engine.counters().evals
        for sample in samples:
            if mismatch := find_mismatch(sample, (self._evals_checked - before) // EVALS_PER_CHECKED_ROW):
                if self._blames_net(sample.net, mismatch.inputs, mismatch.description):
                    self._retire(engine, games)
                return
        # Ask last, so that the answer covers all of the checkpoint. A worker's last commits have no new results.
        self._ask_driver(fresh=self._evals_checked > before)
        if self.device_fault:
            return
        if non_finite is None:
            games.checked.accept(checkpoint)
            return
        if self._blames_net(non_finite.net, non_finite.inputs, "it gave non-finite outputs, and the CPU does not"):
            games.checked.accept(checkpoint)
            self._retire(engine, games)

    def _ask_driver(self, *, fresh: bool) -> None:
        """Records a device fault if the driver has found one."""
        if self._watch and not self.device_fault and (problem := self._watch.problem(fresh=fresh)):
            self.device_fault = DeviceFault(problem)
            self._on_change()

    def _blames_net(self, net: Net, inputs: Inputs, symptom: str) -> bool:
        """Queues the net for withdrawal and returns True if it is at fault. Otherwise records a device fault."""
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
        """Stops the engine and rolls its games back to the last check, for a new engine to resume."""
        with self._changing_engine:
            engine.stop()
            games.checked.start_over()
            games.forks.drop_uncommitted()
            with self._lock:
                self._earlier_counters = _sum(self._earlier_counters, engine.counters())
                self._engine, self.net, self._started, self._evals_checked = None, None, False, 0
                self._shared.update(net=None, net_announced=None)
        self._wakeup.wake()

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
                    with suppress(StoreUnavailable):  # the committing thread reports outages
                        self._catch_up(loader)
                        picker.review()
                    self._wakeup.wait(self.config.fleet.store_poll_seconds)
        except WorkerMustEnd:
            self.must_end = True
        except Exception as error:
            self._load_failure = error
        if self._processes:
            self._processes.stop()
            self._processes.close()
        self._on_change()

    def _set_timing(self, is_timing: bool) -> None:
        self.is_timing = is_timing
        self._on_change()

    def _set_plan(self, plan: EnginePlan) -> None:
        self._processes = GameProcesses(plan.game_processes) if plan.game_processes else None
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
            if playing is None and (loaded_nets := loader.load_bots(self._bots)):
                self._play(self._bots, loaded_nets)
        elif playing is None:
            if usable := loader.load_latest_usable(wanted):
                self._play([usable[0]], [usable[1]])
        elif playing.tag == wanted.tag:
            with self._lock:
                if self.net is playing:
                    self.net = wanted
                    self._shared.update(net_announced=wanted.announced)
        elif loaded := loader.load(wanted):
            self._play([wanted], [loaded])

    def _play(self, refs: Sequence[NetRef], loaded_nets: Sequence[LoadedNet]) -> None:
        """Switches the engine to the loaded nets, or creates the engine. Both sequences have one entry per bot."""
        while not (self._games or self._halted):
            self._wakeup.wait(self.config.fleet.store_poll_seconds)
        for ref, loaded in zip(refs, loaded_nets, strict=True):
            self._loaded[loaded.evaluator.net] = ref, loaded.evaluator.precision
        ref, self.precision = refs[-1], ",".join(sorted({loaded.evaluator.precision for loaded in loaded_nets}))
        with self._changing_engine, self._lock:
            if self._engine and not self._halted:
                self._engine.switch(loaded_nets[-1])
                self._note_net(ref)
                log.info(f"switched to the net {ref.name}")
                return
        if self._halted or not (self._games and self.plan):
            for loaded in set(loaded_nets):
                loaded.evaluator.close()
            return
        games, plan = self._games, self.plan
        processes, self._processes = self._processes, None
        engine = Engine(
            self.config,
            plan,
            loaded_nets,
            games.checked.next_ticket,
            seed=games.seed,
            pairing_seed=self._pairing_seed,
            starts=self._starts,
            forks=games.forks,
            processes=processes,
            on_idle=self._on_change,
            stint_of=self._stint_of,
        )
        with self._lock:
            if self._halted:
                engine.stop()
                return
            self._engine = engine
            self._note_net(ref)
        if self._earlier_counters:
            log.info(f"playing on with the net {ref.name}")
        self._shared.update(games_in_flight=plan.games, threads=plan.threads + plan.game_processes)
        self._wakeup.wake()  # another net may have been announced meanwhile
        self._on_change()

    def _note_net(self, ref: NetRef) -> None:
        self.net = ref
        self._shared.update(net=ref.name, net_announced=ref.announced)


def _non_finite_error(engine: Engine) -> NonFiniteError | None:
    """Returns the engine's `NonFiniteError`, if any. Any other failure of the engine is raised."""
    try:
        engine.check()
    except NonFiniteError as error:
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
