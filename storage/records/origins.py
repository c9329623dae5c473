"""Who searched a game, and the filter that selects data by that."""

import re
from collections.abc import Iterable

from katafleet.storage.documents import Count, DocumentPart, sha256_of

MIN_HASH_DIGITS = 8
"""A net may be named by at least this many leading digits of its SHA-256."""


def net_tag(name: str, sha256: str) -> str:
    """Returns a short hash of a net and its name."""
    return sha256_of(f"{sha256} {name}".encode())[:8]


class Origin(DocumentPart):
    """A net on a device. A field is empty if the release that made the data did not record it."""

    net: str
    net_sha256: str = ""
    node: str = ""
    gpu: str = ""
    """Which of the node's devices it was."""
    device: str = ""
    """The device's name."""


class Stint(DocumentPart):
    """A part of a live game that one origin searched."""

    origin: Origin
    job: str = ""
    retractions_seen: Count = 0
    """The number of the last retraction that the worker knew of as it began. Only later ones apply to the stint."""


class Selection(DocumentPart):
    """A filter on committed data. A field that is None matches everything."""

    job: str | None = None
    net: str | None = None
    """A net's name, or the start of its hash."""
    node: str | None = None
    device: str | None = None
    """A device's number on its node, or whole words of its name."""
    since: float | None = None
    until: float | None = None

    @property
    def names_an_origin(self) -> bool:
        return (self.net, self.node, self.device) != (None, None, None)

    def takes(self, job: str, time: float, origins: Iterable[Origin]) -> bool:
        """True if games of this job, committed at this time, match. One origin must match net, node and device."""
        return self.takes_job(job) and self.takes_time(time) and any(map(self.takes_origin, origins))

    def takes_job(self, name: str) -> bool:
        return self.job is None or self.job.casefold() == name.casefold()

    def takes_time(self, time: float) -> bool:
        return (self.since is None or self.since <= time) and (self.until is None or time < self.until)

    def takes_origin(self, origin: Origin) -> bool:
        if self.node not in (None, origin.node) or not self.takes_net(origin.net, origin.net_sha256):
            return False
        words = rf"(?i)(?<!\w){re.escape(self.device or '')}(?!\w)"
        return self.device in (None, origin.gpu) or re.search(words, origin.device) is not None

    def takes_net(self, name: str, sha256: str) -> bool:
        net = self.net
        return net is None or net == name or (len(net) >= MIN_HASH_DIGITS and sha256.startswith(net.lower()))
