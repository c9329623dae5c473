"""The parts of a job's record that make it a match, or give a selfplay job matches of its own."""

from typing import Annotated, Literal, Self

from pydantic import Field

from katafleet.storage.documents import Count, DocumentPart, Sha256, sha256_of

Purpose = Literal["match", "gate", "rating"]
Share = Annotated[float, Field(ge=0, le=1)]

OPPONENTS_BACK = (1, 2, 4)
"""A new net's opponents among the rated nets, counted back from the latest.

Playing older nets too keeps the rating errors from accumulating.
"""


class BotNet(DocumentPart):
    """A net that the store keeps under its hash, such as a bot's."""

    name: str
    sha256: Sha256
    rows: Count | None = None
    device_seconds: float | None = None
    """In a rating match, `rows` and `device_seconds` are the selfplay job's totals when the net arrived."""

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        return cls(name=name, sha256=sha256_of(data))


class MatchSpec(DocumentPart):
    """The nets and the purpose of a match."""

    nets: tuple[BotNet, ...]
    """One net for each bot of the job's config. A gate has the baseline's, then the candidate's."""
    purpose: Purpose = "match"
    parent: Count | None = None
    """The id of the selfplay job that it is played for."""
    required_share: Share | None = None
    """The share of the planned games' points that a gate's candidate needs to pass."""
    folder: str | None = None
    """The name of the folder for an unnamed job's records. If None, they go to the store's root."""
    has_anchor: bool = False
    """True if the last net of a rating match is its job's anchor, and not one of the job's own nets."""

    @property
    def own_nets(self) -> tuple[BotNet, ...]:
        return self.nets[:-1] if self.has_anchor else self.nets


class ChildSpec(DocumentPart):
    """The settings of a selfplay job's gates, or of its rating matches."""

    config_text: str
    inherited: tuple[str, ...] = ()
    """The config keys whose values come from the selfplay job, as it is when each match begins."""
    positions: Sha256 | None = None
    """The hash of the config's stored start positions. If None, workers read any that it has from their own disks."""


class GateSpec(ChildSpec):
    """The settings of the gate that each new net must pass before it plays selfplay."""

    required_share: Share = 0.5


class RateSpec(ChildSpec):
    """The settings of the rating matches in which each new net plays some earlier ones."""

    share: Share
    """The share of the job's GPU time that goes to rating matches."""
    anchor: BotNet | None = None
    """A fixed net that plays in each rating match."""


class BrokenNet(DocumentPart):
    """The net that ended a match, since no device can play it."""

    bots: tuple[Count, ...]
    """The indices of the bots that use the net."""
    name: str
    reason: str
