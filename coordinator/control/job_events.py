"""Finds the events that the store's own records imply: changes to jobs, gates' verdicts and retractions.

Each is dated by its record, and has the same identity whichever coordinator finds it. So it is kept once, with its
true time, even if it happened while no coordinator ran.
"""

import logging
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import pairwise

from katafleet.common.errors import InputError
from katafleet.coordinator.events import EventLog, about
from katafleet.coordinator.jobs.describing import spec_changes
from katafleet.coordinator.matches.scores import gate_status
from katafleet.coordinator.status import Event, Kind
from katafleet.storage import Job, JobSnapshot, Store
from katafleet.storage.jobs.registry import job_log
from katafleet.storage.lanes.retractions import Retractions, Rule

log = logging.getLogger(__name__)

_RECALLED = 20
"""At its start a coordinator looks at this many ended jobs and retractions, and revisions of each open job."""
_STATES = {"active": "open again", "capped": "at its row cap"}


class JobEvents:
    """Compares each reading of the jobs with the one before."""

    def __init__(self, store: Store, events: EventLog, *, logs_states: bool) -> None:
        """Without `logs_states`, a job's new state is kept but not logged, since `run` shows that in its own way."""
        self._store, self._events, self._logs_states = store, events, logs_states
        self._jobs: Mapping[int, JobSnapshot] | None = None
        self._last_rule = 0

    def observe(self, jobs: Mapping[int, JobSnapshot], retractions: Retractions) -> None:
        before = self._jobs or {}
        changed = [it for key, it in jobs.items() if key not in before or before[key].job.revision != it.job.revision]
        ended = sorted((it for it in changed if it.job.is_over), key=lambda it: it.job.changed)
        found = [_retraction(rule) for rule in retractions.rules[-_RECALLED:] if rule.number > self._last_rule]
        for snapshot in [it for it in changed if not it.job.is_over] + ended[-_RECALLED:]:
            found += self._of_job(before.get(snapshot.job.id), snapshot)
        for event, is_state in sorted(found, key=lambda pair: pair[0].time):
            if self._jobs is None or (is_state and not self._logs_states):
                self._events.add(event)
            else:
                log.info("%s", event.text, extra=about(event.kind, time=event.time))
        for key, snapshot in jobs.items():
            self._log_conditions(before.get(key), snapshot)
        self._jobs, self._last_rule = jobs, retractions.number

    def _of_job(self, before: JobSnapshot | None, now: JobSnapshot) -> Iterator[tuple[Event, bool]]:
        """Yield the events of a job's new revisions, each with whether it reports a state."""
        job = now.job
        if job.is_over and job.spec.purpose == "gate":
            yield _event(job.changed, "gate", gate_status(now).text()), False
        if before is None and job.is_over:
            yield _state(job), True
            return
        unread = range(max(before.job.revision + 1 if before else 1, job.revision - _RECALLED), job.revision)
        records = [*([before.job] if before else []), *job_log(self._store, job.id).intact(unread), job]
        for old, new in pairwise(records) if not now.problem else ():
            if old.spec != new.spec:
                yield _event(new.changed, "change", f"{new.name} changes {_changes(old, new)}"), False
            if old.allowance != new.allowance and (rows := new.spec.rows_per_net):
                text = f"{new.name} may play {rows:,} more rows, since a candidate has not passed"
                yield _event(new.changed, "message", text), False
            if old.state != new.state:
                yield _state(new), True

    def _log_conditions(self, before: JobSnapshot | None, now: JobSnapshot) -> None:
        """Log what no record dates: a problem, or a state that follows from the rows or from the job's parent."""
        if now.problem and not (before and before.problem):
            log.error("%s cannot be played: %s", now.job.name, now.problem)
        is_logged = self._logs_states and not now.job.spec.has_trainer  # such a job may wait in every epoch
        if before and before.state != now.state and before.job.state == now.job.state and is_logged:
            log.info("%s is %s", now.job.name, _STATES.get(now.state, now.state))


def _event(time: float, kind: Kind, text: str) -> Event:
    return Event(time=time, level="info", text=text, kind=kind)


def _state(job: Job) -> Event:
    kind: Kind = "change" if job.spec.parent is None else "message"
    return _event(job.changed, kind, f"{job.name} is {_STATES.get(job.state, job.state)}")


def _changes(old: Job, new: Job) -> str:
    try:
        return "; ".join(spec_changes(old.spec, new.spec)) or "its settings"
    except InputError:  # an earlier config that this version refuses
        return "its config"


def _retraction(rule: Rule) -> tuple[Event, bool]:
    given = rule.selection.model_dump(exclude_none=True)
    times = {name: datetime.fromtimestamp(given[name], UTC) for name in ("since", "until") if name in given}
    words = given | {name: f"{time:%Y-%m-%dT%H:%M:%SZ}" for name, time in times.items()}
    which = " ".join(f"--{name} {value}" for name, value in words.items()) or "all of it"
    return _event(rule.time, "retraction", f"data is {'restored' if rule.restores else 'retracted'}: {which}"), False
