"""Implements `Cluster` on Ray: lists nodes, runs one actor for each worker, and signals demand to the autoscaler."""

import pickle
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError

from katafleet import __version__
from katafleet.coordinator.cluster import Found, Need, Node, Order, Report, WorkerLost
from katafleet.coordinator.on_ray import actor, internals
from katafleet.coordinator.scheduling.scheduler import accepts

ACCELERATOR_LABEL = "ray.io/accelerator-type"
_ACTOR_NAME = re.compile(r"worker(?:@(?P<version>[^/]+))?/(?P<job>\d+)/(?P<node>\w+)/(?P<name>.+)")
"""Version 0.1.0 put no version in its actors' names."""

ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
_Actor: Any = ray.remote(actor.WorkerActor)


@ray.remote(max_calls=0, max_retries=0)
def _placeholder() -> None:
    """An empty task that waits in Ray's queue in place of a worker, so that the autoscaler sees the demand.

    It returns as soon as it is scheduled. `request_resources` would not work: the autoscaler ignores the whole of a
    request that exceeds the cluster's maximum. Nor would queuing the workers themselves: Ray would place them without
    regard to priorities or packing.
    """


class ActorLink:
    """The `Link` to a `WorkerActor`."""

    def __init__(self, handle: Any) -> None:
        self._actor = handle
        self._requested: Any = None

    def request_report(self) -> None:
        if self._requested is None:
            self._requested = self._actor.report.remote()

    def take_report(self) -> Report | None:
        if self._requested is None:
            return None
        try:
            report: Report = ray.get(self._requested, timeout=0)
        except GetTimeoutError:
            return None
        except ActorUnavailableError:  # the connection broke, but the worker may still be alive
            self._requested = None
            return None
        except RayError as error:
            raise WorkerLost(_short_reason(error)) from None
        self._requested = None
        return report

    def stop(self) -> None:
        self._actor.stop.remote()

    def kill(self) -> None:
        ray.kill(self._actor)


def _short_reason(error: RayError) -> str:
    text = str(error)
    if "its node has died" in text or "node was terminated" in text or getattr(error, "preempted", False):
        return "its node is gone"
    if "worker process has died" in text:
        return "its process died"
    return text.strip().splitlines()[-1].removeprefix("RuntimeError: ")


def _host_name(node: dict[str, Any]) -> str:
    """Return the node's `--node-name` if it has one, and otherwise its host name. Ray's default is the IP address."""
    name = node.get("NodeName")
    return str(name if name and name != node["NodeManagerAddress"] else node["NodeManagerHostname"])


def _has_managed_nodes() -> bool:
    """Return whether KubeRay or Ray's cluster launcher started any node, as `ray status` would show.

    They give each node, the head included, the instance id that the autoscaler needs. A node started by hand has none.
    Ray tells nobody which kinds of node its autoscaler may add.
    """
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    return any(node.instance_id for node in (*status.active_nodes, *status.idle_nodes))


class RayCluster:
    """The `Cluster` that Ray provides."""

    def __init__(self, *, outlive: bool, home: str | None) -> None:
        """`home` is the user's home folder for a private Ray, which runs on this machine, and otherwise None."""
        self.id: str = ray.get_runtime_context().get_session_name()
        self.may_grow = home is None
        self.autoscales = self.may_grow and _has_managed_nodes()
        self._lifetime = "detached" if outlive else None
        self._home_and_folder = (home, str(Path.cwd()) if home else None)
        self._labels = internals.known_accelerator_labels()
        self._placeholders: dict[Need, list[Any]] = {}

    def nodes(self) -> list[Node]:
        draining, free_gpus = internals.draining_nodes(), internals.free_gpus()
        nodes = [
            Node(
                id=node["NodeID"],
                host=_host_name(node),
                state="dead" if not node["Alive"] else "draining" if node["NodeID"] in draining else "alive",
                cores=node["Resources"].get("CPU", 0),
                gpus=int(node["Resources"].get("GPU", 0)),
                accelerator=node.get("Labels", {}).get(ACCELERATOR_LABEL, ""),
                free_gpus=free_gpus.get(node["NodeID"], 0),
            )
            for node in ray.nodes()  # type: ignore[no-untyped-call]
        ]
        self._labels.update(node.accelerator for node in nodes if node.accelerator)
        return nodes

    def start(self, order: Order) -> ActorLink:
        options = _Actor.options(
            name=f"worker@{__version__}/{order.spec.job_id}/{order.node}/{order.name}",
            lifetime=self._lifetime,
            num_gpus=int(order.cpu_slot is None),
            num_cpus=order.cpus,
            label_selector={"ray.io/node-id": order.node},
        )
        return ActorLink(options.remote(__version__, pickle.dumps((order, *self._home_and_folder))))

    def find_workers(self, known: Container[str]) -> Sequence[Found]:
        found = []
        for match in filter(None, map(_ACTOR_NAME.fullmatch, ray.util.list_named_actors())):
            if match["name"] in known:
                continue
            try:
                link = ActorLink(ray.get_actor(match[0]))
            except ValueError:  # it ended just now
                continue
            found.append(Found(match["name"], int(match["job"]), match["node"], link, match["version"] or "0.1.0"))
        return found

    def set_demand(self, needs: dict[Need, int]) -> None:
        for need in needs.keys() | self._placeholders.keys():
            queued = self._placeholders.pop(need, [])
            if queued:
                _, queued = ray.wait(queued, num_returns=len(queued), timeout=0, fetch_local=False)
            while len(queued) > needs.get(need, 0):
                ray.cancel(queued.pop())
            if missing := needs.get(need, 0) - len(queued):
                task = _placeholder.options(
                    num_gpus=int(need.gpu), num_cpus=int(not need.gpu), label_selector=self._selector(need)
                )
                queued += [task.remote() for _ in range(missing)]
            if queued:
                self._placeholders[need] = queued

    def _selector(self, need: Need) -> dict[str, str]:
        """Return the label selector for a need.

        Ray matches only whole labels, so this lists every known label that a short name such as MI300X matches.
        """
        if need.accelerators is None:
            return {}
        labels = {*need.accelerators, *(label for label in self._labels if accepts(need.accelerators, label))}
        return {ACCELERATOR_LABEL: f"in({','.join(sorted(labels))})"}
