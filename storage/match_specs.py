"""The parts of a job's record that make it a match, or give a selfplay job matches of its own."""

from typing import Annotated, Literal, Self

from pydantic import Field

from katafleet.storage.documents import Count, DocumentPart, Sha256, sha256_of
from katafleet.storage.results import CANDIDATE, Tally, Verdict, verdict

Purpose = Literal["match", "gate", "rating"]
Share = Annotated[float, Field(ge=0, le=1)]


class BotNet(DocumentPart):
    """A bot's net, which the store keeps under its hash."""

    name: str
    sha256: Sha256
    rows: Count | None = None
    device_seconds: float | None = None
    """In a rating match, the totals of the selfplay job when the net came."""

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        return cls(name=name, sha256=sha256_of(data))


class MatchSpec(DocumentPart):
    """Who plays a match, and why."""

    nets: tuple[BotNet, ...]
    """One for each bot of the job's config. A gate has the baseline's, then the candidate's."""
    purpose: Purpose = "match"
    parent: Count | None = None
    """The id of the selfplay job that it is played for."""
    required_share: Share | None = None
    """Of the planned games' points, for a gate's candidate to pass."""
    folder: str | None = None
    """Names the folder for the records of a job that has no name. With None they go to the store's root."""


class GateSpec(DocumentPart):
    """A new net must pass a gate before it plays selfplay."""

    config_text: str
    required_share: Share = 0.5


class RateSpec(DocumentPart):
    """Each new net plays some earlier ones."""

    config_text: str
    share: Share
    """Of the job's GPU time."""


class BrokenNet(DocumentPart):
    """The net that ended a match, since no device can play it."""

    bots: tuple[Count, ...]
    """Those that have it."""
    name: str
    reason: str


def gate_verdict(match: MatchSpec | None, games: int | None, tally: Tally, broken: BrokenNet | None) -> Verdict | None:
    """None for any other job than a gate. A broken candidate fails, and a broken baseline leaves it unjudged."""
    if match is None or match.required_share is None or games is None:
        return None
    if broken:
        return "failed" if CANDIDATE in broken.bots else None
    return verdict(tally, games, match.required_share)
