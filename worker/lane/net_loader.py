"""Turns announcements into players, and deals with the nets that cannot play."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.nn import Net, NonFiniteError, SelfCheckError, parse_net
from katafleet.nn.play_check import NetFault, find_net_fault
from katafleet.nn.precision import choose_precision
from katafleet.storage import (
    BrokenNet,
    DamagedObject,
    Job,
    Jobs,
    NetRef,
    ProgressReader,
    Store,
    StoredPrograms,
    StoreUnavailable,
    Withdrawal,
    announce_last_good,
    earlier_nets,
    read_net_file,
    withdraw_net,
    withdrawal_of,
)
from katafleet.worker.engine import EnginePlan, LoadedNet, load_net, plan_engine
from katafleet.worker.lane.backend_picker import BackendPicker, WorkerMustEnd
from katafleet.worker.lane.faults import UnusableNet, full_cache
from katafleet.worker.lane.status import LaneSpec, Rejection, SharedStatus

log = logging.getLogger(__name__)

REJECTIONS_SHOWN = 10
PROVEN_NETS_TRIED = 3
"""When this many nets that have played elsewhere fail here, the trouble is not with the nets."""
REMEDY_SECONDS = 10.0
"""How long a worker with no net waits for the coordinator to repair one or find another, or for a match to end."""
LONGEST_PAUSE_SECONDS = 60.0
"""Between two tries of a net that is damaged, or for which the disk had no room."""


@dataclass(frozen=True)
class _Failure:
    error: Exception
    since: float
    retry_at: float = math.inf

    @classmethod
    def passing(cls, error: Exception, earlier: "_Failure | None") -> "_Failure":
        """One that someone may put right, so the net is tried again, more and more seldom."""
        now = time.monotonic()
        since = earlier.since if earlier else now
        return cls(error, since, now + min((now - since) / 4, LONGEST_PAUSE_SECONDS))


class NetLoader:
    """For one thread, which it keeps for as long as a net takes to compile."""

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
        """By the announcement's number."""
        self._rejections: dict[str, Rejection] = {}
        self._waiting: dict[tuple[str, str | None], LoadedNet] = {}
        """By hash and precision, the nets of a match that are ready before the others."""

    def load(self, ref: NetRef, *, is_newest: bool = True, bot: int = 0) -> LoadedNet | None:
        """Compile and check a net. None if it is rejected, now or before."""
        if (failure := self._failures.get(ref.number)) and time.monotonic() < failure.retry_at:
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
            self._reject(ref, _Failure.passing(UnusableNet(str(error)), failure), damaged=True)
        except Exception as error:  # the libraries under a back end raise errors of many kinds
            full = full_cache(error)
            self._reject(ref, _Failure.passing(full, failure) if full else _Failure(error, time.monotonic()))
        return None

    def load_latest_usable(self, wanted: NetRef) -> tuple[NetRef, LoadedNet] | None:
        """`wanted`, or else the newest net before it that works. None while there is hope, and then it raises."""
        if player := self.load(wanted):
            return wanted, player
        in_play = {head.net_tag for head in ProgressReader(self._store, self._job.id).read().lanes.values()}
        proven, tries = wanted.tag in in_play and self._may_play_elsewhere(wanted), PROVEN_NETS_TRIED
        for ref in earlier_nets(self._store, self._job.id, wanted):
            if player := self.load(ref, is_newest=False):
                return ref, player
            if self._may_play_elsewhere(ref):
                proven = proven or ref.tag in in_play
                tries -= proven
            if not tries:
                break
        self._raise_unless_remedy_may_come(wanted)
        return None

    def load_bots(self, refs: Sequence[NetRef]) -> list[LoadedNet] | None:
        """A player for each, the same where they share a net. None while there is hope, and then it raises."""
        keys = [(ref.sha256, self._config.for_bot(bot).evaluator.nn_precision) for bot, ref in enumerate(refs)]
        for bot, (ref, key) in enumerate(zip(refs, keys, strict=True)):
            if key not in self._waiting:
                if (player := self.load(ref, is_newest=not self._waiting, bot=bot)) is None:
                    self._raise_unless_remedy_may_come(ref)
                    return None
                self._waiting[key] = player
        players, self._waiting = self._waiting, {}
        return [players[key] for key in keys]

    def close(self) -> None:
        for player in self._waiting.values():
            player.evaluator.close()

    def _raise_unless_remedy_may_come(self, rejected: NetRef) -> None:
        failure, spec = self._failures[rejected.number], self._job.spec
        has_remedy = isinstance(failure.error, UnusableNet) and (
            spec.model or spec.match or failure.retry_at < math.inf
        )
        if not has_remedy or time.monotonic() >= failure.since + REMEDY_SECONDS:
            raise failure.error

    def withdraw(self, ref: NetRef, fault: NetFault) -> None:
        """For the whole fleet."""
        self._leave_withdrawn(ref, withdraw_net(self._store, ref, fault.reason, only_in_fp16=fault.only_in_fp16))

    def _may_play_elsewhere(self, rejected: NetRef) -> bool:
        return not isinstance(self._failures[rejected.number].error, UnusableNet)

    def _compile(self, ref: NetRef, net: Net, config: Config, is_newest: bool) -> LoadedNet | None:
        plan = self._plan or plan_engine(self._config, self._picker.default, self._spec.cores, net)
        # Before the plan is told, so that no tickets wait for a timing.
        choice = self._picker.pick(ref, net, plan, is_newest=is_newest)
        if self._plan is None:
            self._plan = plan
            self._on_plan(plan)
        try:
            player = load_net(ref.name, net, config, choice, plan, StoredPrograms(self._store))
        except Exception as error:
            precision = choose_precision(config.evaluator, on_gpu=choice.on_gpu)
            inputs = error.inputs if isinstance(error, SelfCheckError | NonFiniteError) else None
            # Any other failure may be this device's, which must not take a good net from the fleet.
            if fault := inputs and find_net_fault(net, inputs, precision):
                self.withdraw(ref, fault)
                return None
            if is_newest and not full_cache(error):
                self._picker.after_failure(ref, net, plan)
            raise
        if self._rejections.pop(ref.sha256, None):
            self._show_rejections()
        return player

    def _leave_withdrawn(self, ref: NetRef, withdrawal: Withdrawal) -> None:
        if match := self._job.spec.match:  # no other net can stand in
            bots = tuple(bot for bot, net in enumerate(match.nets) if net.sha256 == ref.sha256)
            Jobs(self._store).give_up(self._job.id, BrokenNet(bots=bots, name=ref.name, reason=withdrawal.reason))
        else:
            announce_last_good(self._store, self._job.id, self._config.evaluator.wants_fp16)
        self._reject(ref, _Failure(UnusableNet(withdrawal.message(ref.name)), time.monotonic()))

    def _reject(self, ref: NetRef, failure: _Failure, *, damaged: bool = False) -> None:
        error, is_new = failure.error, ref.number not in self._failures
        why = str(error) if isinstance(error, KatafleetError) else f"{type(error).__name__}: {error}"
        self._failures[ref.number] = failure
        if isinstance(error, KatafleetError):  # a traceback would keep the net and its back end alive
            error.__traceback__ = error.__context__ = error.__cause__ = None
        self._rejections.pop(ref.sha256, None)
        self._rejections[ref.sha256] = Rejection(ref.name, ref.sha256, why, damaged)
        self._show_rejections()
        if is_new and (ref.number > 1 or isinstance(error, UnusableNet)):  # else it ends the worker, and is shown then
            log.warning(why if isinstance(error, UnusableNet) else f"the net {ref.name} is rejected: {why}")

    def _show_rejections(self) -> None:
        latest = tuple(self._rejections.values())[-REJECTIONS_SHOWN:]
        self._shared.update(rejections=latest)
