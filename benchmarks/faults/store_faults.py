"""Faults of the store and of nets. Each strikes on entering its context, and is seen to have struck on leaving it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from benchmarks.faults.fleet import FaultyFleet
from katafleet.nn import net_bytes, random_net
from katafleet.storage import Job, keys, net_to_play, withdrawal_of
from katafleet.storage.documents import sha256_of
from tests.bad_outputs import net_file_bad_after_a_pass

_LASTING_SECONDS = [0.5, 1, 1, 2, 2, 3, 6, 17]
"""The longest outlasts a lane's timeout."""


@contextmanager
def wrong_answer(fault: str, fleet: FaultyFleet) -> Iterator[None]:
    fleet.proxy.inject(fault)
    yield
    fleet.wait(lambda: fault not in fleet.proxy.waiting, fault)


@contextmanager
def lasting(fault: str, fleet: FaultyFleet) -> Iterator[None]:
    """It ends by itself, perhaps in the middle of the next fault."""
    switch, before = getattr(fleet.proxy, fault), fleet.proxy.injected[fault]
    fleet.wait(lambda: switch(True) or fleet.proxy.injected[fault] > before, fault)
    threading.Timer(fleet.rng.choice(_LASTING_SECONDS), switch, [False]).start()
    yield


def _keys_in(fleet: FaultyFleet, folder: str) -> list[str]:
    return sorted(entry.key for entry in fleet.store.list(folder))


@contextmanager
def lose_claims(fleet: FaultyFleet) -> Iterator[None]:
    """The last, or all."""
    claims = fleet.wait(lambda: _keys_in(fleet, keys.claims(fleet.jobs[-1].id)), "a claim")
    for key in claims[fleet.rng.choice([-1, -1, 0]) :]:
        fleet.store.delete(key)
    yield


@contextmanager
def lose_markers(fleet: FaultyFleet) -> Iterator[None]:
    for key in fleet.wait(lambda: _keys_in(fleet, keys.heads(fleet.jobs[-1].id)), "a marker"):
        fleet.store.delete(key)
    yield


@contextmanager
def damage_old_job(objects: Callable[[FaultyFleet, Job], list[str]], fleet: FaultyFleet) -> Iterator[None]:
    """Cut one of an ended job's objects short, until the run's end."""

    def choices() -> list[str]:
        closed = (job for job in fleet.jobs[:-1] if fleet.observer.progress(job).is_closed)
        return [key for job in closed for key in objects(fleet, job) if key not in fleet.backup]

    key = fleet.rng.choice(fleet.wait(choices, "an ended job"))
    fleet.backup[key] = data = fleet.store.get(key)
    fleet.store.put(key, data[: len(data) // 2])
    yield


def _last_record(fleet: FaultyFleet, job: Job) -> list[str]:
    return [keys.job_record(job.id, fleet.observer.jobs.get(job.id).revision)]


def _commits(fleet: FaultyFleet, job: Job) -> list[str]:
    return _keys_in(fleet, keys.commits(job.id))


def _rows(fleet: FaultyFleet, job: Job) -> list[str]:
    return [key for key in _keys_in(fleet, job.folder) if key.endswith(".sgfs" if job.spec.match else ".npz")]


@contextmanager
def corrupt_net(fleet: FaultyFleet) -> Iterator[None]:
    yield
    data = net_bytes(random_net("tiny", fleet.nets + 1))
    name = fleet.add_net(data[: len(data) // 2])
    fleet.wait(lambda: f"rejected the net {name}," in fleet.messages(), f"the rejection of {name}")
    fleet.add_net()


@contextmanager
def non_finite_net(fleet: FaultyFleet) -> Iterator[None]:
    """No good net follows it, so the fleet must go back to an earlier one."""
    yield
    data = net_file_bad_after_a_pass(random_net("tiny", fleet.nets + 1))
    name = fleet.add_net(data)
    fleet.wait(lambda: withdrawal_of(fleet.store, sha256_of(data), None), f"the withdrawal of {name}")


@contextmanager
def damage_stored_net(fleet: FaultyFleet) -> Iterator[None]:
    """The next worker to start meets it."""
    net = fleet.wait(lambda: net_to_play(fleet.store, fleet.jobs[-1]), "a net")
    fleet.store.put(keys.net(net.sha256), b"damaged")
    yield


STORE_FAULTS: dict[str, tuple[float, Callable[[FaultyFleet], AbstractContextManager[None]]]] = {
    "outage": (2, partial(lasting, "outage")),
    "full disk": (2, partial(lasting, "disk_full")),
    "store gone": (2, partial(lasting, "gone")),
    "409": (10, partial(wrong_answer, "409")),
    "503": (10, partial(wrong_answer, "503")),
    "forgotten write": (4, partial(wrong_answer, "forgotten_write")),
    "lost reply": (10, partial(wrong_answer, "lost_reply")),
    "expired token": (4, partial(wrong_answer, "expired_token")),
    "plain 404": (8, partial(wrong_answer, "plain_404")),
    "plain 404 on a copy": (6, partial(wrong_answer, "plain_404_on_copy")),
    "false not found": (12, partial(wrong_answer, "no_such_key")),
    "false not found on a copy": (6, partial(wrong_answer, "no_such_source")),
    "false empty listing": (9, partial(wrong_answer, "empty_listing")),
    "lost claims": (3.5, lose_claims),
    "lost markers": (3.5, lose_markers),
    "damaged record of an old job": (0.3, partial(damage_old_job, _last_record)),
    "damaged commit of an old job": (0.4, partial(damage_old_job, _commits)),
    "damaged rows of an old job": (0.4, partial(damage_old_job, _rows)),
    "corrupt net": (0.8, corrupt_net),
    "non-finite net": (0.5, non_finite_net),
    "damaged stored net": (0.6, damage_stored_net),
}
"""By kind, how many there are in a hundred faults, and what makes one."""
