"""Submits matches and looks up their nets. Results are read through `Progress.tally` and `Progress.verdict`."""

from collections.abc import Iterable

from katafleet.storage.base import Store
from katafleet.storage.errors import NameTaken
from katafleet.storage.job_record import Job, JobSpec, check_spec
from katafleet.storage.jobs import Jobs
from katafleet.storage.nets import NetRef, current_net, repair_net


def bot_nets(job: Job) -> list[NetRef]:
    """Returns each bot's net, numbered as if they had been announced in turn. The list is empty for selfplay."""
    nets = job.spec.match.nets if job.spec.match else ()
    return [
        NetRef(number=bot + 1, name=it.name, sha256=it.sha256, announced=job.created) for bot, it in enumerate(nets)
    ]


def net_to_play(store: Store, job: Job, known: NetRef | None = None) -> NetRef | None:
    """Returns `current_net` for selfplay, and the last bot's net for a match. In a gate that is the candidate."""
    return (known or bot_nets(job)[-1]) if job.spec.match else current_net(store, job.id, known)


def submit_match(store: Store, spec: JobSpec, net_files: Iterable[bytes] = (), jobs: Jobs | None = None) -> Job:
    """Stores the net files, which the caller has validated, and adds the job. Nets already stored may be left out.

    If the name is taken by a child of the same parent, that job is returned, whatever its state and nets, so the call
    is safe to repeat. Any other name clash raises `NameTaken`.
    """
    check_spec(spec)
    if spec.match is None or spec.name is None:
        raise ValueError("the job is not a match with a name")
    for data in net_files:
        repair_net(store, data)
    jobs = jobs or Jobs(store)
    try:
        return jobs.submit(spec)
    except NameTaken:
        if spec.parent is None or (first := jobs.find(spec.name)).spec.parent != spec.parent:
            raise
        return first
