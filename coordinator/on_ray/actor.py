"""The Ray actor that holds one worker.

This module is pickled by value, and imports nothing else from katafleet until it has compared versions. So a node with
another version, or with none, raises a clear error instead of failing to unpickle.
"""

import pickle
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from katafleet.coordinator.cluster import Report


class WorkerActor:
    """Checks the node's version of katafleet, and then passes every call to an `ActorProcess`."""

    def __init__(self, coordinator_version: str, pickled_arguments: bytes) -> None:
        try:
            from katafleet import __version__ as version
        except ImportError:
            version = ""
        if version != coordinator_version:
            installed = f"katafleet {version}" if version else "no katafleet"
            raise RuntimeError(
                f"its node has {installed}, and the coordinator has {coordinator_version}: "
                "install the same version on every node"
            )
        from katafleet.coordinator.on_ray.actor_process import ActorProcess

        self._process = ActorProcess(*pickle.loads(pickled_arguments))

    def report(self) -> "Report":
        return self._process.report()

    def stop(self) -> None:
        self._process.stop()

    def __ray_shutdown__(self) -> None:
        """Stop the worker cleanly. Ray calls this when it ends the actor itself."""
        self._process.shut_down()
