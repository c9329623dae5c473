"""The result of `run`. It has its own module so that a script which only receives one does not import the engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunSummary:
    """How a run ended, as `--json` prints it."""

    job: str
    state: str
    """`finished`, `cancelled`, `drained`, or `stopped` if the same command will resume it."""
    resumed: bool
    games: int
    """`games` and `rows` count all that the job has committed, in this run and earlier ones."""
    rows: int
    saved_games: int
    net: str
    store: str
    data: str
    """The folder with the rows of the last net."""
    seconds: float
    evals: int
    """The evaluations made in this run only."""

    def text(self) -> str:
        lines = [f"{self.job} {self.state}: {self.games:,} games and {self.rows:,} rows, after {self.seconds:,.0f} s"]
        if self.state == "stopped":
            lines.append(f"{self.saved_games:,} live games are saved, and the same command resumes them")
        if self.games:
            lines.append(f"data: {self.data}")
        return "\n".join(lines)
