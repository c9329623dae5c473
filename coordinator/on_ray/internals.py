"""Calls to Ray's private APIs. They are why Ray's version is pinned, and the cluster tests cover each one."""

from typing import Any

from ray._private.accelerators.amd_gpu import amd_product_dict
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.state import state
from ray._private.worker import global_worker
from ray.util.accelerators import accelerators

OBJECT_STORE_BYTES = 80 * 2**20
"""The size of Ray's object store. It is near the minimum, since only small reports pass through it."""


class _BareNode(Node):
    def start_api_server(self, *arguments: Any, **options: Any) -> None:
        """Do nothing.

        Even with no dashboard Ray would start this process, only to report usage and probe for clouds.
        """


def start_bare_node(**parameters: Any) -> str:
    """Start a node, a head unless `gcs_address` is given, without the dashboard, the autoscaler or the log monitor.

    Returns the head's address. SIGTERM to this process drains the node.
    """
    bare: dict[str, Any] = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
    ports: dict[str, Any] = {"min_worker_port": 0, "max_worker_port": 0}  # use any free ports
    settings = RayParams(object_store_memory=OBJECT_STORE_BYTES, **bare, **ports, **parameters)
    return str(_BareNode(settings, head="gcs_address" not in parameters).gcs_address)


def draining_nodes() -> set[str]:
    return set(state.get_draining_nodes())


def free_gpus() -> dict[str, int]:
    """Return the number of unreserved GPUs, by node id."""
    available = state.available_resources_per_node()  # type: ignore[no-untyped-call]
    return {node: int(free.get("GPU", 0)) for node, free in available.items()}


def gpu_ids_are_positions() -> bool:
    """Return whether this worker's GPU ids are indices among its node's visible GPUs.

    If the node was started with a list of visible devices, the ids are entries of that list instead.
    """
    return global_worker.original_visible_accelerator_ids.get("GPU") is None


def known_accelerator_labels() -> set[str]:
    named = (value for name, value in vars(accelerators).items() if name.isupper() and isinstance(value, str))
    return {*amd_product_dict.values(), *named}
