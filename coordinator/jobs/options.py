"""What a command or an API call says about a job."""

from dataclasses import dataclass, field
from typing import Literal

GATE_WIN_PROP = 0.5

Limit = int | Literal["all"] | None
"""A number, or `"all"` for no limit."""


@dataclass(frozen=True)
class JobOptions:
    """The job's part of `run`, `job submit` and `job set`. An option that is None keeps its default or present value.

    It is plain data, so that it can pass between processes.
    """

    config: list[str] | None = None
    overrides: list[str] = field(default_factory=list)
    positions_on_nodes: bool = False
    model: str | None = None
    games: Limit = None
    rows: Limit = None
    rows_per_net: Limit = None
    gpus: Limit = None
    priority: int | None = None
    seed: int | None = None
    gate: list[str] | Literal[False] | None = None
    gate_win_prop: float | None = None
    rate: bool | None = None
    rate_config: list[str] | None = None
    rate_share: float | None = None
    anchor: str | Literal[False] | None = None
