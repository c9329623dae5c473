"""The device's side of a worker: the engine, and the thread that compiles each announced net while the last plays."""

import logging
import threading
from collections.abc import Callable

from configs import Config
from configs.errors import KatafleetError
from nn import BackendChoice, choose_backend, parse_net
from storage import NetRef, Store, StoredPrograms, StoreUnavailable, announced_net, read_net_file
from worker.engine import BoardView, Checkpoint, Counters, Engine, EnginePlan, Ticket, load_player, plan_engine
from worker.lane.status import LaneSpec, SharedStatus

log = logging.getLogger(__name__)

BOARDS = 4
FALLBACK_NETS = 3
"""How many earlier nets a starting worker tries when the latest cannot be used."""
HALT_SECONDS = 5.0
"""An engine that takes longer to stop is compiling or hung. Its games are saved as they stand."""


class EngineHost:
    """Has the engine, and keeps it supplied with the net that is wanted."""

    def __init__(
        self,
        spec: LaneSpec,
        store: Store,
        config: Config,
        next_ticket: Callable[[], Ticket | None],
        seed: int,
        shared: SharedStatus,
    ) -> None:
        self._engine: Engine | None = None
        self.plan: EnginePlan | None = None
        """Set once the engine is ready to start."""
        self.on_gpu = False
        self.net: NetRef | None = None
        """The net that new games use."""
        self.wanted: NetRef | None = None
        self._spec, self._store, self._config = spec, store, config
        self._next_ticket, self._seed, self._shared = next_ticket, seed, shared
        self._failure: Exception | None = None
        self._rejections: dict[str, str] = {}
        self._started = self._halted = False
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._stopper = threading.Thread(target=self._stop_engine, name="lane-stopper", daemon=True)
        threading.Thread(target=self._follow_nets, name="lane-nets", daemon=True).start()

    def want(self, net: NetRef | None) -> None:
        if net != self.wanted:
            self.wanted = net
            self._news.set()

    def start(self) -> None:
        """Start the engine, if there is one by now and it has not been started."""
        with self._lock:
            if self._engine and not (self._started or self._halted):
                self._started = True
                self._engine.start()

    def check(self) -> None:
        """Raise what ended play or kept it from starting."""
        if self._failure:
            raise self._failure
        if self._engine:
            self._engine.check()

    def halt(self, *, wait: bool) -> None:
        with self._lock:
            if not self._halted:
                self._halted = True
                self._news.set()
                self._stopper.start()
        if wait:
            self._stopper.join(HALT_SECONDS)

    def set_paused(self, paused: bool) -> None:
        if engine := self._engine:
            (engine.pause if paused else engine.resume)()

    def waiting(self) -> tuple[int, int]:
        """The finished games, and their rows, that the next checkpoint will bring."""
        engine = self._engine
        return (engine.finished_games(), engine.finished_rows()) if engine else (0, 0)

    def checkpoint(self) -> Checkpoint:
        return self._engine.checkpoint() if self._engine else Checkpoint({}, {})

    def counters(self) -> Counters | None:
        return self._engine.counters() if self._engine else None

    def boards(self) -> list[BoardView]:
        return self._engine.boards(BOARDS) if self._engine else []

    def _stop_engine(self) -> None:
        if self._engine:
            self._engine.stop()

    def _follow_nets(self) -> None:
        try:
            choice = choose_backend(self._spec.backend, self._config.evaluator)
            self.on_gpu = choice.on_gpu
            self._shared.update(
                backend=choice.name, backend_reason=choice.reason, device=choice.device, on_gpu=choice.on_gpu
            )
            tried = None
            while not self._halted:
                wanted = self.wanted
                try:
                    if wanted and wanted != tried:
                        self._load_or_fall_back(wanted, choice)
                        tried = wanted
                except StoreUnavailable:
                    pass  # reported by the thread that commits; tried again below
                self._news.wait(self._config.fleet.store_poll_seconds)
                self._news.clear()
        except Exception as error:
            self._failure = error

    def _load_or_fall_back(self, wanted: NetRef, choice: BackendChoice) -> None:
        if self.net and self.net.tag == wanted.tag:
            self.net = wanted
            return
        rejection = self._load(wanted, choice)
        if rejection is None or self._engine:
            return
        for number in range(wanted.number - 1, 0, -1)[:FALLBACK_NETS]:
            if self._load(announced_net(self._store, self._spec.job_id, number), choice) is None:
                return
        raise rejection

    def _load(self, ref: NetRef, choice: BackendChoice) -> Exception | None:
        """Compile, check and play a net. Returns why not, if it is rejected."""
        try:
            net = parse_net(read_net_file(self._store, ref), ref.name)
            plan = self.plan or plan_engine(self._config, choice, self._spec.cores, net)
            player = load_player(ref.name, net, self._config, choice, plan, StoredPrograms(self._store))
        except StoreUnavailable:
            raise
        except Exception as error:  # the libraries under a back end raise errors of many kinds
            self._reject(ref, error)
            return error

        engine = self._engine or Engine(self._config, plan, player, self._next_ticket, seed=self._seed)
        with self._lock:
            if self._halted:
                player.evaluator.close()
                return None
            if self._engine:
                engine.switch(player)
                log.info(f"switched to the net {ref.name}")
            self.net, self._engine, self.plan = ref, engine, plan
        self._shared.update(net=ref.name, net_announced=ref.announced, games_in_flight=plan.games, threads=plan.threads)
        return None

    def _reject(self, ref: NetRef, error: Exception) -> None:
        why = str(error) if isinstance(error, KatafleetError) else f"{type(error).__name__}: {error}"
        self._rejections = dict([*list(self._rejections.items())[-9:], (ref.name, why)])
        self._shared.update(rejected_nets=self._rejections)
        if self.net or ref.number > 1:  # otherwise this error ends the worker, and is shown then
            log.warning(f"the net {ref.name} is rejected: {why}")
