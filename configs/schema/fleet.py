"""Where a job's workers run, how often they commit, and how long the fleet waits. None of it changes the games."""

from collections.abc import Iterator

from pydantic import Field

from katafleet.configs.schema.base import Section


class FleetConfig(Section):
    """Where a job's workers run, how often they commit, and when they count as hung."""

    accelerators: tuple[str, ...] | None = Field(
        None,
        description="The GPU types that may play on a cluster, each a word of Ray's accelerator label, such as MI300X, "
        "or the whole label. `auto` takes any.",
    )
    commit_seconds: float = Field(
        60.0, ge=0.1, le=3600, description="A worker commits at least this often. A hard kill repeats this much play."
    )
    commit_rows: int = Field(
        20_000,
        ge=1,
        le=10_000_000,
        description="A worker commits early once this many finished rows are waiting, or 96 MiB of them "
        "before compression.",
    )
    spool_megabytes: float = Field(
        512.0,
        gt=0,
        le=65_536,
        description="Play pauses while more than this waits for a store that is out of reach. With a store that "
        "answers, it pauses at two commits' worth.",
    )
    lane_timeout_seconds: float = Field(
        300.0, ge=1, le=86_400, description="Another worker may take over the games of one that is silent this long."
    )
    store_poll_seconds: float = Field(
        2.0, ge=0.05, le=600, description="How often the store is asked about new nets, pauses and saved games."
    )
    model_poll_seconds: float = Field(
        10.0, ge=0.05, le=86_400, description="How often the coordinator looks at the model source for a newer net."
    )
    hang_seconds: float = Field(
        120.0,
        ge=1,
        le=86_400,
        description="A worker that should be playing is replaced after this long with no evaluation or no report.",
    )

    def conflicts(self) -> Iterator[str]:
        if self.lane_timeout_seconds < 2 * self.commit_seconds:
            yield (
                f"laneTimeoutSeconds ({self.lane_timeout_seconds:g}) must be at least twice commitSeconds "
                f"({self.commit_seconds:g}), or healthy workers would take each other's games"
            )
