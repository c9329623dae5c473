"""Hands a trainer's nets to the fleet."""

import os

from katafleet.api.arguments import Location
from katafleet.coordinator.nets.publishing import Published, Publisher


def publish(folder: Location, destination: Location) -> Published:
    """Upload the nets that `destination` lacks, in their order. A file that is no sound net is named in `problems`."""
    return Publisher(os.fspath(folder), os.fspath(destination)).publish()
