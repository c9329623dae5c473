"""All the code that uses Ray. Ray reads its environment on import, so call `connect` before importing the rest."""

from katafleet.coordinator.on_ray.connection import connect

__all__ = ["connect"]
