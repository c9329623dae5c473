"""Publishes a trainer's nets to a model source."""

import os

from katafleet.api.arguments import Location
from katafleet.coordinator.nets.publishing import Published, Publisher


def publish(folder: Location, destination: Location) -> Published:
    """Upload the nets that `destination` lacks, oldest first. A file that is not a valid net is named in `problems`."""
    return Publisher(os.fspath(folder), os.fspath(destination)).publish()
