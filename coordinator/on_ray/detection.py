"""Counts the GPUs that Ray detects on this node."""

import os
import socket

from katafleet.common.errors import KatafleetError
from katafleet.coordinator.on_ray.connection import check_address, connect
from katafleet.coordinator.on_ray.visibility import name_gpus_for_ray


def gpus_seen_by_ray(address: str | None) -> int:
    """Return the number of GPUs that this node has in the cluster at `address`.

    If `address` is None, return what `ray start` would detect here, without starting or contacting anything.
    """
    check_address(address)
    if address is None:
        name_gpus_for_ray(os.environ)
        from ray._private.accelerators import get_accelerator_manager_for_resource

        manager = get_accelerator_manager_for_resource("GPU")
        return int(manager.get_current_node_num_accelerators()) if manager else 0
    with connect(address, namespace=None, outlive=False, cores=0, gpus=0) as cluster:
        here = [node for node in cluster.nodes() if node.state != "dead" and node.host == socket.gethostname()]
    if not here:
        raise KatafleetError(f"this node is not in the cluster: run `ray start --address {address}` on it")
    return sum(node.gpus for node in here)
