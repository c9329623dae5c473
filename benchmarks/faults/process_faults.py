"""Faults of workers, devices, nodes and coordinators. Each returns False if its victim got away first."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.faults.fleet import KEYS, PATIENCE_SECONDS, FaultyFleet
from katafleet.storage import Holder, Lane, last_commit, reconcile
from katafleet.storage.lanes.tickets import Ledger
from tests.coordinator.clusters import descendants, is_running, kill_tree, workers_under

_DAY_SECONDS = 86_400


def _send(process: psutil.Process, number: signal.Signals) -> bool:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        return True
    return False


def kill_worker(fleet: FaultyFleet) -> bool:
    return _send(fleet.victim()[0], signal.SIGKILL)


def kill_worker_and_cancel(fleet: FaultyFleet) -> bool:
    worker, job, _ = fleet.victim()
    if not _send(worker, signal.SIGKILL) or reconcile(fleet.store, job.id, "cancelled").state != "cancelled":
        return False
    fleet.cancelled.add(job.id)
    return True


def leave_lane_of_fast_clock(fleet: FaultyFleet) -> bool:
    """What a worker leaves that claims tickets and is killed, on another machine whose clock is a day ahead."""
    job = fleet.victim()[1]
    ledger = Ledger(fleet.store, job)
    ledger.refresh()
    if not ledger.unclaimed:
        return False
    holder = Holder.new().replace(machine="f" * 8)
    unused = max(fleet.observer.progress(job).lanes) + 100
    lane = Lane.take(fleet.store, job, holder, _DAY_SECONDS + KEYS["laneTimeoutSeconds"], unused)
    lane.claim(2)
    return lane.open_tickets > 0


def freeze_worker(fleet: FaultyFleet) -> bool:
    worker, job, commit = fleet.victim(others=1)

    def is_taken() -> bool:
        return last_commit(fleet.store, job, commit.lane).holder != commit.holder

    if not _send(worker, signal.SIGSTOP):
        return False
    fleet.wait(lambda: is_taken() or not is_running(worker), "the frozen worker's lane to be taken")
    return _send(worker, signal.SIGCONT)


def corrupt_snapshot(fleet: FaultyFleet) -> bool:
    (worker, job, commit), store = fleet.victim(), fleet.store
    if not _send(worker, signal.SIGSTOP):
        return False
    time.sleep(0.5)  # for a commit that is on its way
    keys = last_commit(store, job, commit.lane).snapshot_keys(job.id)
    snapshots = {key: data for key in keys if (data := store.get(key))}
    for key, data in snapshots.items():
        spot = fleet.rng.randrange(len(data))
        store.put(key, data[:spot] + bytes([data[spot] ^ 0xFF]) + data[spot + 1 :])
    _send(worker, signal.SIGKILL)
    return bool(snapshots)


def replace_node(how: str, fleet: FaultyFleet) -> bool:
    worker = fleet.victim()[0]
    node = next((node for node in fleet.ray.nodes if worker in workers_under(node.pid)), None)
    if node is None:
        return False
    mentions = fleet.messages().count("is set aside")
    if how == "wrong device":
        (fleet.folder / str(worker.pid)).write_text(fleet.rng.choice(["1", "nan"]))
    elif how != "killed":
        for process in descendants(node.pid) if how == "terminated" else ():
            _send(process, signal.SIGTERM)
        node.send_signal(signal.SIGTERM)
    if how != "killed":
        fleet.wait(lambda: not is_running(worker), "the worker's end")
    (fleet.folder / str(worker.pid)).unlink(missing_ok=True)
    fleet.ray.remove_node(node)
    fleet.ray.add_node(gpus=1)
    return how != "wrong device" or fleet.messages().count("is set aside") > mentions


def kill_coordinator(fleet: FaultyFleet) -> bool:
    kill_tree(fleet.serve.process)
    return True


def kill_head(fleet: FaultyFleet) -> bool:
    kill_tree(fleet.ray.head)
    fleet.serve.process.wait(PATIENCE_SECONDS)  # it must notice, so that its supervisor can restart it
    fleet.serve.__exit__(None)
    fleet.ray.kill()
    fleet.ray.start_head()
    fleet.start_cluster()
    return True


PROCESS_FAULTS: dict[str, tuple[float, Callable[[FaultyFleet], bool]]] = {
    "killed worker": (1.5, kill_worker),
    "killed worker and cancelled job": (0.3, kill_worker_and_cancel),
    "killed worker with a fast clock": (0.6, leave_lane_of_fast_clock),
    "frozen worker": (0.5, freeze_worker),
    "corrupt snapshot": (0.6, corrupt_snapshot),
    "wrong device": (0.3, partial(replace_node, "wrong device")),
    "killed node": (0.3, partial(replace_node, "killed")),
    "drained node": (0.2, partial(replace_node, "drained")),
    "SIGTERM to a whole node": (0.2, partial(replace_node, "terminated")),
    "killed coordinator": (0.4, kill_coordinator),
    "killed head": (0.1, kill_head),
}
"""By kind, how many there are in a hundred faults, and what makes one."""
