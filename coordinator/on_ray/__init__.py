"""Everything that touches Ray. Ray reads its environment when imported, so only `connect` may be imported first."""

from katafleet.coordinator.on_ray.connection import connect

__all__ = ["connect"]
