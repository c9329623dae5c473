"""What `katafleet train` is told, and what it returns. Both are plain data, so that they can pass between processes."""

from dataclasses import dataclass, field

DEFAULT_JOB_NAME = "main"
SAMPLES_PER_ROW = 8.0
KEEP_NETS = 100


@dataclass(frozen=True)
class TrainOptions:
    """The trainer's part of the command. An option that is None gets a default that suits the job and the device."""

    katago: str
    python: str | None = None
    folder: str | None = None
    model_kind: str | None = None
    samples_per_row: float = SAMPLES_PER_ROW
    min_rows: int | None = None
    max_window: int | None = None
    minutes: float | None = None
    nets: int | None = None
    keep_nets: int = KEEP_NETS
    prune_days: float | None = None
    from_scratch: bool = False
    trainer_flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TrainSummary:
    """How `train` ended, as `--json` prints it. The counts are those of all its runs on the job."""

    job: str
    store: str
    folder: str
    games: int
    rows: int
    nets: int
    samples: int
    policy_loss: float | None
    value_loss: float | None
    net: str | None
    """The path of the newest trained net, if there is one."""
    seconds: float

    def text(self) -> str:
        made = f"{self.nets:,} nets from {self.samples:,} samples of {self.rows:,} rows"
        return f"{self.job}: {made}, after {self.seconds:,.0f} s" + (f"\nnewest net: {self.net}" if self.net else "")
