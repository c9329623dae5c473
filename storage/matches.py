"""Submitting a match. Its results are read with its progress: `Progress.tally` and `Progress.verdict`."""

from collections.abc import Iterable

from katafleet.storage.base import Store
from katafleet.storage.errors import NameTaken
from katafleet.storage.job_record import Job, JobSpec, check_spec
from katafleet.storage.jobs import Jobs
from katafleet.storage.nets import NetRef, current_net, repair_net


def bot_nets(job: Job) -> list[NetRef]:
    """Each bot's net, as if they had been announced in turn. Empty for selfplay."""
    nets = job.spec.match.nets if job.spec.match else ()
    return [
        NetRef(number=bot + 1, name=it.name, sha256=it.sha256, announced=job.created) for bot, it in enumerate(nets)
    ]


def net_to_play(store: Store, job: Job, known: NetRef | None = None) -> NetRef | None:
    """`current_net` for any job. That of a match is its last bot's, which in a gate is the candidate."""
    return (known or bot_nets(job)[-1]) if job.spec.match else current_net(store, job.id, known)


def submit_match(store: Store, spec: JobSpec, net_files: Iterable[bytes] = (), jobs: Jobs | None = None) -> Job:
    """Store the net files, which the caller has validated, and add the job. Nets that the store has may be left out.

    It is safe to repeat for a child, where the job that first took the name is returned whatever its state and nets.
    Any other raises `NameTaken`.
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
