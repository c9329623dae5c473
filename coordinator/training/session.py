"""Opens the trainer's side of a job, runs its loop in the background, and ends it in order."""

import logging
import math
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.configs import RANDOM_NET_NAME, Config
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.training.checkout import Checkout, check_checkout
from katafleet.coordinator.training.folder import State, TrainingFolder, folder_path, net_path
from katafleet.coordinator.training.housekeeping import Housekeeping
from katafleet.coordinator.training.job_link import JobLink
from katafleet.coordinator.training.loop import TrainingLoop
from katafleet.coordinator.training.options import TrainOptions, TrainSummary
from katafleet.coordinator.training.recipe import Recipe, choose_recipe
from katafleet.storage import Job, JobSnapshot, Store
from katafleet.storage.jobs.edits import edit_job
from katafleet.storage.mirror.mirror import open_mirror
from katafleet.storage.records.job import TRAINER_SOURCE
from katafleet.storage.records.trainer import read_trainer

log = logging.getLogger(__name__)

STOP_SECONDS = 20.0
"""How long a stop waits for an epoch to end. The trainer can save only then."""
_TICK_SECONDS = 0.1
_MAX_PROBLEM_LENGTH = 4000


@dataclass(frozen=True)
class Plan:
    """A training run whose options have been checked. Nothing has been written or started yet."""

    options: TrainOptions
    checkout: Checkout
    recipe: Recipe
    folder: Path
    began: float

    @classmethod
    def check(cls, options: TrainOptions, config: Config, store_url: str, job_name: str) -> "Plan":
        began, folder = clock.monotonic(), folder_path(options.folder, store_url, job_name)
        checkout = check_checkout(options)
        return cls(options, checkout, choose_recipe(config, options, checkout), folder, began)


class Training:
    """A running trainer's side. It ends on a stop request, at its limits, with its job, or by a failure."""

    def __init__(self, plan: Plan, loop: TrainingLoop, link: JobLink, is_stopped: Callable[[], bool]) -> None:
        self._plan, self._loop, self._link, self._is_stopped = plan, loop, link, is_stopped
        self._ends_at = plan.began + 60 * (plan.options.minutes or math.inf)
        self._stop_deadline = math.inf
        self.has_ended = False
        self.failure: Exception | None = None

    @property
    def is_ending(self) -> bool:
        """True once no more epochs begin."""
        return self.has_ended or self._stop_deadline < math.inf

    def step(self) -> None:
        if not self.has_ended:
            try:
                self._step()
            except Exception as error:
                self.failure, self.has_ended = error, True

    def _step(self) -> None:
        loop, snapshot, now = self._loop, self._link.snapshot, clock.monotonic()
        nets_wanted = self._plan.options.nets or math.inf
        if (
            self._is_stopped()
            or now >= self._ends_at
            or snapshot.job.is_over
            or loop.state.learning.nets >= nets_wanted
        ):
            self.stop()
        is_last = loop.state.learning.nets + bool(loop.state.epoch) >= nets_wanted
        loop.step(snapshot, may_begin=not (self.is_ending or is_last))
        self._link.tell(loop.record())
        if now >= self._stop_deadline and loop.state.epoch:
            log.info("the epoch did not end within %g s, and the same command takes it up again", STOP_SECONDS)
        self.has_ended = self.is_ending and (now >= self._stop_deadline or not loop.state.epoch)

    def stop(self) -> None:
        self._stop_deadline = min(self._stop_deadline, clock.monotonic() + STOP_SECONDS)

    def wait(self) -> None:
        """Wait for the end. After a stop, a mirror that is still copying is not waited for, since a kill is safe."""
        while not self.has_ended and clock.monotonic() < self._stop_deadline + 1:
            if self._is_stopped():
                self.stop()
            clock.sleep(_TICK_SECONDS)

    def summary(self, store: Store) -> TrainSummary:
        snapshot, state, folder = self._link.snapshot, self._loop.state, self._plan.folder
        return TrainSummary(
            job=snapshot.job.name,
            store=store.url,
            folder=str(folder),
            games=snapshot.games,
            rows=snapshot.rows,
            nets=state.learning.nets,
            samples=state.learning.samples,
            policy_loss=state.learning.policy_loss,
            value_loss=state.learning.value_loss,
            net=str(net_path(folder, state.net.name)) if state.net else None,
            seconds=round(clock.monotonic() - self._plan.began, 1),
        )


@contextmanager
def training(
    plan: Plan, store: Store, job: Job, is_stopped: Callable[[], bool], request_stop: Callable[[], None] = lambda: None
) -> Iterator[Training]:
    """Train for a job during the block. Leaving the block stops the training, and raises its failure if it had one.

    `request_stop` is called if the training ends first, so that selfplay on this machine stops too.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(closing(TrainingFolder(plan.folder)))
        link = JobLink(store, job, folder)
        loop: TrainingLoop | None = None
        running: Training | None = None

        def leave_job() -> None:
            problem = str(running.failure)[:_MAX_PROBLEM_LENGTH] if running and running.failure else ""
            link.close(loop.record("failed" if problem else "stopped", problem) if loop else None)

        stack.callback(leave_job)
        state = _first_state(plan, folder, store, link.snapshot)
        recipe = replace(plan.recipe, model_kind=state.model_kind)
        mirror = stack.enter_context(open_mirror(store, folder.mirror, job.name))
        if not job.spec.has_trainer and read_trainer(store, job) is None:  # later, the user's `job set` stands
            log.info("%s takes its nets from this trainer from now on", job.name)
            edit_job(store, job.id, lambda it: it.spec.replace(model=TRAINER_SOURCE, fixed_net=None))
        folder.write_state(state)
        loop = stack.enter_context(closing(TrainingLoop(plan.checkout, recipe, folder, mirror, state)))
        device = "the GPU" if plan.checkout.has_gpu else "the CPU"
        log.info(
            "training a %s on %s in %s, with %s",
            state.model_kind,
            device,
            folder.root,
            shlex.join(recipe.trainer_flags),
        )
        link.start(loop.record("starting"))
        stack.callback(Repeater("free space", Housekeeping(store, job, folder, plan.options).step, retry=60).close)
        running = Training(plan, loop, link, is_stopped)

        def step() -> float:
            running.step()
            if running.is_ending and not is_stopped():
                request_stop()
            return _TICK_SECONDS

        stack.callback(clock.repeat("train", step).close, 1.0)
        yield running
        running.stop()
        running.wait()
        if running.failure:
            raise running.failure


def _first_state(plan: Plan, folder: TrainingFolder, store: Store, snapshot: JobSnapshot) -> State:
    """Return the state to carry on from. Raises `InputError` if an untrained net would replace a trained one."""
    job, options, state = snapshot.job, plan.options, folder.read_state(snapshot.job)
    if snapshot.problem:
        raise InputError(f"{job.name} cannot be trained for: {snapshot.problem}")
    has_checkpoint = folder.checkpoint.exists()
    initial = plan.checkout.given.get("-initial-checkpoint")
    if initial and not (has_checkpoint or Path(initial).is_file()):
        raise InputError(f"the trainer's -initial-checkpoint {initial} is not a file: give a checkpoint.ckpt")
    if not (has_checkpoint or options.from_scratch or initial):
        record = read_trainer(store, job)
        ungated = None if job.spec.gate else snapshot.net
        if (net := (record and record.net) or ungated) and net.name != RANDOM_NET_NAME:
            raise InputError(
                f"{job.name} has the net {net.name}, and {folder.root} has no checkpoint, so an untrained net would "
                "replace it. Give the --dir that it was trained in, or `-- -initial-checkpoint FILE`, or --from-scratch"
            )
    if state and has_checkpoint:
        if options.model_kind not in (None, state.model_kind):
            raise InputError(
                f"--model-kind is {options.model_kind}, and {folder.root} trains a {state.model_kind}: leave it out, "
                "or give another --dir and --from-scratch"
            )
        # A store that was restored from a backup may have fewer rows than were spent. It may also lack the last net,
        # so that net is offered only while the folder can supply its file.
        last_net = state.net if state.net and net_path(folder.root, state.net.name).is_file() else None
        return state.replace(rows_spent=min(state.rows_spent, snapshot.progress.rows), net=last_net)
    # As in KataGo, the rows that a job has when its trainer first starts fill the window, and earn one epoch.
    spent = max(0, snapshot.progress.rows - plan.recipe.min_rows)
    kind, retracted = plan.recipe.model_kind, snapshot.retracted.rows
    return State(job_uid=job.uid, model_kind=kind, rows_spent=spent, retracted_rows=retracted)
