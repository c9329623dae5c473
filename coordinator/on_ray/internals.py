"""The calls that Ray has no public form of. They are why its version is pinned, and the cluster tests cover each."""

from typing import Any

from ray._private.accelerators.amd_gpu import amd_product_dict
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.state import state
from ray._private.worker import global_worker
from ray.util.accelerators import accelerators

OBJECT_STORE_BYTES = 80 * 2**20
"""Near Ray's minimum: only small reports pass through it."""


class _BareNode(Node):
    def start_api_server(self, *arguments: Any, **options: Any) -> None:
        """Even with no dashboard Ray starts this process, only to report usage and probe for clouds."""


def start_bare_node(**parameters: Any) -> str:
    """Start a node, a head unless `gcs_address` is given, without the dashboard, the autoscaler or the log monitor.

    Returns the head's address. SIGTERM to this process drains the node.
    """
    bare: dict[str, Any] = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
    ports: dict[str, Any] = {"min_worker_port": 0, "max_worker_port": 0}  # any that are free
    settings = RayParams(object_store_memory=OBJECT_STORE_BYTES, **bare, **ports, **parameters)
    return str(_BareNode(settings, head="gcs_address" not in parameters).gcs_address)


def draining_nodes() -> set[str]:
    return set(state.get_draining_nodes())


def free_gpus() -> dict[str, int]:
    """By node id."""
    available = state.available_resources_per_node()  # type: ignore[no-untyped-call]
    return {node: int(free.get("GPU", 0)) for node, free in available.items()}


def autoscaler_has_gpus() -> bool:
    return bool((state.get_max_resources_from_cluster_config() or {}).get("GPU"))


def gpu_ids_are_positions() -> bool:
    """False if this worker's GPU ids are entries of a list of visible devices that its node was started with."""
    return global_worker.original_visible_accelerator_ids.get("GPU") is None


def known_accelerator_labels() -> set[str]:
    named = (value for name, value in vars(accelerators).items() if name.isupper() and isinstance(value, str))
    return {*amd_product_dict.values(), *named}
