"""The report of one pass of `sync`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_PROBLEMS = 1000
RETRIES_PER_PASS = 8


@dataclass
class MirrorReport:
    """What one pass of `sync` found and did."""

    games: int = 0
    rows: int = 0
    files: int = 0
    """`games`, `rows` and `files` count what the mirror holds. Only training files count as files."""
    new_games: int = 0
    new_rows: int = 0
    new_files: int = 0
    """The three `new_` fields count what this pass copied."""
    problems: list[str] = field(default_factory=list)
    dropped_rows: int = 0
    """The number of rows that are too old for the mirror to keep. Pass it as the shuffler's `-add-to-data-rows`."""
    jobs: dict[str, str] = field(default_factory=dict)
    """Job states by name: of the job that is followed, or else of the open selfplay jobs and the newest one.

    An active job that waits for a newer net has the state `capped`.
    """

    def add_problems(self, problems: Sequence[str]) -> None:
        self.problems += problems[: MAX_PROBLEMS - len(self.problems)]
