"""Picks the faster of a device's two back ends for each shape of net. One worker times them for the whole fleet."""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.nn import BackendChoice, Net, choose_backend
from katafleet.nn.batch import Inputs
from katafleet.nn.speed_trial import SpeedTrial, shape_of
from katafleet.storage import NetRef, Store, StoredPrograms, StoreUnavailable, connect
from katafleet.storage.nets.timings import CLAIM_SECONDS, BackendSpeed, Timing, Timings
from katafleet.worker.engine import EnginePlan
from katafleet.worker.engine.loaded_net import sample_inputs
from katafleet.worker.lane.faults import full_cache_error
from katafleet.worker.lane.status import LaneSpec, SharedStatus

log = logging.getLogger(__name__)

TRIAL_SECONDS = 3.0
TRIAL_TIMEOUT_FACTOR = 25
"""A trial's time limit, as a multiple of `hangSeconds`. Two must fit in the coordinator's limit for compiling."""
POLLS_PER_CHECK = 5
"""A worker checks for another worker's timing once in this many polls of the store."""
FAILURE_SECONDS = 86_400.0
"""How long a timing with a failed back end is trusted. The failure may have been one device's or one net's."""

_opened: str | None = None
"""The back end that has opened the device in this process. No other can, for the reason given in `nn.speed_trial`."""


class WorkerMustEnd(Exception):
    """The worker was asked to stop, or must be replaced by a new process to use another back end."""


@dataclass(frozen=True)
class _Subject:
    """A net to time, with all that its trials need."""

    ref: NetRef
    net: Net
    plan: EnginePlan
    samples: Inputs
    timings: Timings


class BackendPicker:
    """Chooses the back end for each net, on the thread that loads nets.

    With only one back end to choose from, it makes no request and times nothing.
    """

    def __init__(
        self,
        spec: LaneSpec,
        store: Store,
        config: Config,
        shared: SharedStatus,
        is_halted: Callable[[], bool],
        on_timing: Callable[[bool], None],
    ) -> None:
        """`on_timing` is called with True when play must pause for a timing, and with False when it may resume."""
        self._spec, self._store, self._config, self._shared = spec, store, config, shared
        self._is_halted, self._on_timing = is_halted, on_timing
        self._token = secrets.token_hex(8)
        self._awaited: _Subject | None = None
        """The net that another worker is timing, whose result this worker waits for."""
        self._check_seconds, self._checked_at = POLLS_PER_CHECK * config.fleet.store_poll_seconds, 0.0
        self.default = default = choose_backend(spec.backend, config.evaluator)
        self._choices = {choice.name: choice for choice in (default, default.other) if choice}
        self._choose(default)

    def pick(self, ref: NetRef, net: Net, plan: EnginePlan, *, is_newest: bool) -> BackendChoice:
        """Returns the back end to open for a net, timing the back ends first if that is due.

        Only the job's newest net may cause a restart, since two nets could otherwise cause restarts in turn.
        """
        if not self.default.other:
            return self.default
        subject = self._subject(ref, net, plan)
        if is_newest:
            self._awaited = None if self._settle(subject, has_failed=False) else subject
        return self._follow(subject.timings.latest(), may_end=is_newest)

    def after_failure(self, ref: NetRef, net: Net, plan: EnginePlan) -> None:
        """Times the back ends after the newest net has failed on the chosen one.

        Raises `WorkerMustEnd` if a new process should play the net on the other back end.
        """
        if self.default.other:
            subject = self._subject(ref, net, plan)
            while not self._settle(subject, has_failed=True):
                if self._is_halted():
                    raise WorkerMustEnd
                clock.sleep(self._check_seconds)
            self._awaited = None
            self._follow(subject.timings.latest(), may_end=True)

    def review(self) -> None:
        """Picks up another worker's timing, or takes it over if that worker is gone. Call it regularly during play."""
        if (subject := self._awaited) and clock.monotonic() - self._checked_at >= self._check_seconds:
            self._checked_at = clock.monotonic()
            try:
                if not self._settle(subject, has_failed=False):
                    return
            except (OSError, KatafleetError) as error:
                if not full_cache_error(error):
                    raise
                log.warning(f"the timing of the back ends is left to another worker: {error}")
            self._follow(subject.timings.latest(), may_end=True)
            self._awaited = None

    def _subject(self, ref: NetRef, net: Net, plan: EnginePlan) -> _Subject:
        settings = self.default.config.model_dump()
        facts = (
            self.default.device,
            sorted((name, choice.build) for name, choice in self._choices.items()),
            shape_of(net),
            (self._config.frame, self._config.full_frame, plan.max_batch, plan.slots),
            [
                (key, value)
                for key, value in settings.items()
                if key.startswith(("migraphx", "use_fp16", "nn_precision"))
            ],
        )
        samples = sample_inputs(self._config.frame, self._config.full_frame)
        return _Subject(ref, net, plan, samples, Timings(self._store, repr(facts), self._token))

    def _settle(self, subject: _Subject, *, has_failed: bool) -> bool:
        """Times the back ends if that is due. Returns False if another worker is timing them."""
        timings = subject.timings

        def is_due() -> bool:
            return (has_failed or not _is_conclusive(timings.latest())) and not timings.has_tried(subject.ref.sha256)

        if not is_due():
            return True
        if not timings.claim():
            return False
        try:
            if is_due():  # the worker before us may have finished just now
                timings.add(subject.ref.sha256, self._time_all(subject))
        finally:
            with suppress(StoreUnavailable):
                timings.release()
        return True

    def _time_all(self, subject: _Subject) -> Timing:
        net, device = subject.ref, self.default.device
        log.info(f"timing {' and '.join(self._choices)} on the {device}, once for all nets of the shape of {net.name}")
        self._on_timing(True)
        try:
            speeds = tuple(self._time(subject, choice) for choice in self._choices.values())
        finally:
            self._on_timing(False)
        for speed in speeds:
            if speed.failure:
                log.warning(f"with the net {net.name}, {speed}")
        return Timing(device=device, net=net.name, speeds=speeds, time=clock.now())

    def _time(self, subject: _Subject, choice: BackendChoice) -> BackendSpeed:
        limit = TRIAL_TIMEOUT_FACTOR * self._config.fleet.hang_seconds
        started = renewed = clock.monotonic()

        def while_waiting() -> None:
            nonlocal renewed
            if self._is_halted():
                raise WorkerMustEnd
            if clock.monotonic() - started > limit:
                raise KatafleetError(f"it took over {limit:.0f} s, which is {TRIAL_TIMEOUT_FACTOR} times hangSeconds")
            if clock.monotonic() - renewed > CLAIM_SECONDS / 8:
                renewed = clock.monotonic()
                with suppress(StoreUnavailable):
                    subject.timings.renew()

        frame, full_frame, plan = self._config.frame, self._config.full_frame, subject.plan
        programs = partial(_open_programs, self._store.url, self._store.sentinels)
        trial = SpeedTrial(
            subject.net,
            choice,
            frame,
            full_frame,
            plan.max_batch,
            plan.slots,
            subject.samples,
            programs,
            TRIAL_SECONDS,
            self._config.uses_optimism,
        )
        try:
            return BackendSpeed(backend=choice.name, evals_per_s=trial.run(while_waiting))
        except KatafleetError as error:
            if full_cache_error(error):  # a local problem, which must not go into the fleet's timings
                raise
            return BackendSpeed(backend=choice.name, failure=str(error) or "it ended with no error message")

    def _follow(self, timing: Timing | None, *, may_end: bool) -> BackendChoice:
        """Returns the back end to use. With `may_end`, raises `WorkerMustEnd` if the fastest needs a new process."""
        global _opened
        wanted = (timing and timing.fastest) or _opened or self.default.name
        _opened = _opened or wanted
        reason = f"with {timing.net}, {' and '.join(map(str, timing.speeds))}" if timing else self.default.reason
        if wanted != _opened and may_end and self._spec.has_own_process:
            log.info(f"making way for a worker that uses {wanted}: {reason}")
            raise WorkerMustEnd
        if wanted != _opened and may_end:
            log.warning(f"{wanted} would do better, and takes a new process: run the command again to carry on with it")
        self._choose(choice := replace(self._choices[_opened], reason=reason))
        return choice

    def _choose(self, choice: BackendChoice) -> None:
        self.chosen = choice
        self._shared.update(
            backend=choice.name, backend_reason=choice.reason, device=choice.device, on_gpu=choice.on_gpu
        )


def _is_conclusive(timing: Timing | None) -> bool:
    if timing is None:
        return False
    return not any(speed.failure for speed in timing.speeds) or clock.now() - timing.time < FAILURE_SECONDS


def _open_programs(url: str, sentinels: tuple[tuple[str, bytes], ...]) -> StoredPrograms:
    store = connect(url)
    store.sentinels = sentinels
    return StoredPrograms(store)
