"""The result of `run`, apart from it so that a script which only receives one loads no engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunSummary:
    """How a run ended, as `--json` prints it."""

    job: str
    state: str
    """`finished`, `cancelled`, `drained`, or `stopped` if the same command will resume it."""
    resumed: bool
    games: int
    """Committed by the job, in this run and earlier ones. So too `rows`."""
    rows: int
    saved_games: int
    net: str
    store: str
    data: str
    """The folder with the rows of the last net."""
    seconds: float
    evals: int
    """In this run."""

    def text(self) -> str:
        lines = [f"{self.job} {self.state}: {self.games:,} games and {self.rows:,} rows, after {self.seconds:,.0f} s"]
        if self.state == "stopped":
            lines.append(f"{self.saved_games:,} live games are saved, and the same command resumes them")
        if self.games:
            lines.append(f"data: {self.data}")
        return "\n".join(lines)
