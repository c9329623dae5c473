"""Loads announced nets onto the device, and rejects or withdraws those that cannot play."""

import logging
import math
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.nn import Net, NonFiniteError, SelfCheckError, parse_net
from katafleet.nn.play_check import NetFault, find_net_fault
from katafleet.nn.precision import choose_precision
from katafleet.storage import (
    BrokenNet,
    DamagedObject,
    Job,
    NetRef,
    ProgressReader,
    Store,
    StoredPrograms,
    StoreUnavailable,
    Withdrawal,
    announce_last_good,
    earlier_nets,
    read_net_file,
    reconcile,
    withdraw_net,
    withdrawal_of,
)
from katafleet.storage.records.origins import Origin
from katafleet.worker.engine import EnginePlan, LoadedNet, load_net, plan_engine
from katafleet.worker.lane.backend_picker import BackendPicker, WorkerMustEnd
from katafleet.worker.lane.faults import UnusableNet, full_cache_error
from katafleet.worker.lane.status import LaneSpec, Rejection, SharedStatus

log = logging.getLogger(__name__)

REJECTIONS_SHOWN = 10
PROVEN_NETS_TRIED = 3
"""The search for a usable net stops once this many that play elsewhere have failed here, as the fault is then local."""
REPAIR_WAIT_SECONDS = 10.0
"""How long a worker with no net waits for the coordinator to repair one or find another, or for a match to end."""
MAX_PAUSE_SECONDS = 60.0
"""The longest pause between two attempts to load a net that is damaged, or for which the disk had no room."""


@dataclass(frozen=True)
class _Failure:
    error: Exception
    since: float
    retry_at: float = math.inf

    @classmethod
    def transient(cls, error: Exception, earlier: "_Failure | None") -> "_Failure":
        """Returns a failure that may get fixed, so that the net is retried at growing intervals."""
        now = clock.monotonic()
        since = earlier.since if earlier else now
        return cls(error, since, now + min((now - since) / 4, MAX_PAUSE_SECONDS))


class NetLoader:
    """Compiles and checks nets. Not thread-safe, and a call blocks for as long as a net takes to compile."""

    def __init__(
        self,
        spec: LaneSpec,
        picker: BackendPicker,
        store: Store,
        job: Job,
        config: Config,
        shared: SharedStatus,
        on_plan: Callable[[EnginePlan], None],
    ) -> None:
        self._spec, self._store, self._job, self._config, self._shared = spec, store, job, config, shared
        self._picker, self._on_plan = picker, on_plan
        self._plan: EnginePlan | None = None
        self._failures: dict[int, _Failure] = {}
        """The nets that failed to load, by the number of their announcement."""
        self._rejections: dict[str, Rejection] = {}
        self._waiting: dict[tuple[str, str | None], LoadedNet] = {}
        """The nets of a match that are loaded while others are not yet, by hash and precision."""

    def load(self, ref: NetRef, *, is_newest: bool = True, bot: int = 0) -> LoadedNet | None:
        """Compiles and checks a net. Returns None if it is rejected now, or was before and is not due for a retry."""
        if (failure := self._failures.get(ref.number)) and clock.monotonic() < failure.retry_at:
            return None
        config = self._config.for_bot(bot)
        try:
            if withdrawal := withdrawal_of(self._store, ref.sha256, config.evaluator.wants_fp16):
                self._leave_withdrawn(ref, withdrawal)
                return None
            return self._compile(ref, parse_net(read_net_file(self._store, ref), ref.name), config, is_newest)
        except (StoreUnavailable, WorkerMustEnd):
            raise
        except DamagedObject as error:
            self._reject(ref, _Failure.transient(UnusableNet(str(error)), failure), damaged=True)
        except Exception as error:  # the libraries under a back end raise errors of many kinds
            full = full_cache_error(error)
            self._reject(ref, _Failure.transient(full, failure) if full else _Failure(error, clock.monotonic()))
        return None

    def load_latest_usable(self, wanted: NetRef) -> tuple[NetRef, LoadedNet] | None:
        """Loads `wanted`, or else the newest earlier net that works.

        If none works, it returns None while a repair or a new net may still come, and otherwise raises `wanted`'s
        error.
        """
        if loaded := self.load(wanted):
            return wanted, loaded
        in_play = {head.net_tag for head in ProgressReader(self._store, self._job.id).read().lanes.values()}
        proven, tries = wanted.tag in in_play and self._may_play_elsewhere(wanted), PROVEN_NETS_TRIED
        for ref in earlier_nets(self._store, self._job.id, wanted):
            if loaded := self.load(ref, is_newest=False):
                return ref, loaded
            if self._may_play_elsewhere(ref):
                proven = proven or ref.tag in in_play
                tries -= proven
            if not tries:
                break
        self._raise_unless_repair_may_come(wanted)
        return None

    def load_bots(self, refs: Sequence[NetRef]) -> list[LoadedNet] | None:
        """Returns a loaded net for each bot of a match. Bots with the same net and precision share one.

        If a net fails, it returns None while a repair may still come, and otherwise raises that net's error.
        """
        keys = [(ref.sha256, self._config.for_bot(bot).evaluator.nn_precision) for bot, ref in enumerate(refs)]
        for bot, (ref, key) in enumerate(zip(refs, keys, strict=True)):
            if key not in self._waiting:
                if (loaded := self.load(ref, is_newest=not self._waiting, bot=bot)) is None:
                    self._raise_unless_repair_may_come(ref)
                    return None
                self._waiting[key] = loaded
        loaded_nets, self._waiting = self._waiting, {}
        return [loaded_nets[key] for key in keys]

    def close(self) -> None:
        for loaded in self._waiting.values():
            loaded.evaluator.close()

    def _raise_unless_repair_may_come(self, rejected: NetRef) -> None:
        failure, spec = self._failures[rejected.number], self._job.spec
        may_be_repaired = isinstance(failure.error, UnusableNet) and (
            spec.model or spec.match or failure.retry_at < math.inf
        )
        if not may_be_repaired or clock.monotonic() >= failure.since + REPAIR_WAIT_SECONDS:
            raise failure.error

    def withdraw(self, ref: NetRef, fault: NetFault) -> None:
        """Withdraws a faulty net for the whole fleet."""
        self._leave_withdrawn(ref, withdraw_net(self._store, ref, fault.reason, only_in_fp16=fault.only_in_fp16))

    def _may_play_elsewhere(self, rejected: NetRef) -> bool:
        return not isinstance(self._failures[rejected.number].error, UnusableNet)

    def _compile(self, ref: NetRef, net: Net, config: Config, is_newest: bool) -> LoadedNet | None:
        plan = self._plan or plan_engine(self._config, self._picker.default, self._spec.cores, net)
        # Pick before the plan is reported, so that the worker holds no tickets while it times the back ends.
        choice = self._picker.pick(ref, net, plan, is_newest=is_newest)
        if self._plan is None:
            self._plan = plan
            self._on_plan(plan)
        try:
            loaded = load_net(ref.name, net, config, choice, plan, StoredPrograms(self._store))
            device = {"node": self._spec.node or socket.gethostname(), "gpu": self._spec.gpu, "device": choice.device}
            loaded = replace(loaded, origin=Origin(net=ref.name, net_sha256=ref.sha256, **device))
        except Exception as error:
            precision = choose_precision(config.evaluator, on_gpu=choice.on_gpu)
            inputs = error.inputs if isinstance(error, SelfCheckError | NonFiniteError) else None
            # Withdraw only for a proven fault of the net. Any other failure may be this device's.
            if fault := inputs and find_net_fault(net, inputs, precision):
                self.withdraw(ref, fault)
                return None
            if is_newest and not full_cache_error(error):
                self._picker.after_failure(ref, net, plan)
            raise
        if self._rejections.pop(ref.sha256, None):
            self._show_rejections()
        return loaded

    def _leave_withdrawn(self, ref: NetRef, withdrawal: Withdrawal) -> None:
        """Rejects a withdrawn net, and cancels its match or rolls its selfplay job back to the last good net."""
        if match := self._job.spec.match:  # a match cannot switch to another net
            bots = tuple(bot for bot, net in enumerate(match.nets) if net.sha256 == ref.sha256)
            broken = BrokenNet(bots=bots, name=ref.name, reason=withdrawal.reason)
            reconcile(self._store, self._job.id, broken, quick=True)
        else:
            announce_last_good(self._store, self._job.id, self._config.evaluator.wants_fp16)
        self._reject(ref, _Failure(UnusableNet(withdrawal.message(ref.name)), clock.monotonic()))

    def _reject(self, ref: NetRef, failure: _Failure, *, damaged: bool = False) -> None:
        error, is_new = failure.error, ref.number not in self._failures
        why = str(error) if isinstance(error, KatafleetError) else f"{type(error).__name__}: {error}"
        self._failures[ref.number] = failure
        if isinstance(error, KatafleetError):  # a traceback would keep the net and its back end alive
            error.__traceback__ = error.__context__ = error.__cause__ = None
        self._rejections.pop(ref.sha256, None)
        self._rejections[ref.sha256] = Rejection(ref.name, ref.sha256, why, damaged)
        self._show_rejections()
        # Any other failure of a job's first net ends the worker, and is reported then.
        if is_new and (ref.number > 1 or isinstance(error, UnusableNet)):
            log.warning(why if isinstance(error, UnusableNet) else f"the net {ref.name} is rejected: {why}")

    def _show_rejections(self) -> None:
        latest = tuple(self._rejections.values())[-REJECTIONS_SHOWN:]
        self._shared.update(rejections=latest)
