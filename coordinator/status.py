"""The fleet at one instant, as the dashboard, the metrics and `katafleet status` show it. Times are Unix seconds."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Totals(_Frozen):
    """Counts that only grow."""

    evals: int = 0
    cache_hits: int = 0
    visits: int = 0
    moves: int = 0
    games: int = 0
    """Finished, whether committed yet or not. So too `rows`."""
    rows: int = 0
    committed_games: int = 0
    committed_rows: int = 0
    bucket_evals: dict[int, int] = {}
    """Real rows sent to the net, by the size of the bucket that ran them."""
    bucket_batches: dict[int, int] = {}
    device_seconds: float = 0.0
    host_seconds: float = 0.0
    """CPU time of the engine threads."""
    upload_errors: int = 0
    bad_saves: int = 0

    def __add__(self, other: Self) -> Self:
        sums = {}
        for name, mine in self:
            theirs = getattr(other, name)
            if isinstance(mine, dict):
                sums[name] = {key: mine.get(key, 0) + theirs.get(key, 0) for key in mine.keys() | theirs.keys()}
            else:
                sums[name] = mine + theirs
        return type(self)(**sums)


Phase = Literal["starting", "compiling", "playing", "waiting", "paused", "stopping", "stopped", "set-aside"]
"""`waiting`: no game is free to take. `paused`: the store is out of reach and the spool is full."""


class WorkerStatus(_Frozen):
    """One job on one device. It outlives the worker's process, so its totals carry on over a restart."""

    job: str
    gpu: str
    """The GPU's index on its node, such as `3`, or `cpu0`, `cpu1` and so on for CPU workers."""
    phase: Phase
    backend: str = ""
    device: str = ""
    threads: int = 0
    """Engine threads. The host is the limit when `totals.host_seconds` grows by nearly this much a second."""
    net: str = ""
    """The net in play."""
    net_announced_at: float | None = None
    live_games: int = 0
    totals: Totals = Totals()
    evals_per_s: float = 0.0
    """Over the last half minute, as are the next three."""
    moves_per_s: float = 0.0
    device_busy: float = 0.0
    """From 0 to 1."""
    host_busy: float = 0.0
    """From 0 to 1, averaged over the engine threads."""
    spool_games: int = 0
    """Finished, and not yet committed. So too `spool_rows`."""
    spool_rows: int = 0
    store_problem: str = ""
    last_commit_at: float | None = None
    restarts: int = 0
    gpu_load: float | None = None
    """From 0 to 1, where the driver gives it."""
    gpu_watts: float | None = None


class SetAside(_Frozen):
    """A device that kept failing, and gets no work for a while."""

    gpu: str
    since: float
    reason: str


class NodeStatus(_Frozen):
    name: str
    """The host name, with the end of Ray's node id added if another live node has the same one."""
    state: Literal["alive", "draining", "dead"]
    accelerator: str = ""
    gpus: int = 0
    cores: int = 0
    workers: list[WorkerStatus] = []
    """Those that run now, and for a while those that have `stopped`."""
    set_aside: list[SetAside] = []


class RejectedNet(_Frozen):
    name: str
    time: float
    reason: str


JobState = Literal["running", "waiting", "capped", "paused", "cancelled", "finished"]
"""`waiting`: open, but with no worker. `capped`: it has its rows for this net, and waits for a newer one."""


class JobStatus(_Frozen):
    name: str
    state: JobState
    problem: str = ""
    """Why the job cannot play, if it cannot."""
    priority: int = 0
    workers: int = 0
    gpu_limit: int | None = None
    games_wanted: int | None = None
    rows_wanted: int | None = None
    rows_per_net: int | None = None
    commit_seconds: float = 60.0
    board_areas: dict[int, float] = {}
    """The chance of each board area, in points. Empty once the job is over."""
    games: int = 0
    """Committed to the store. So too `rows`."""
    rows: int = 0
    live_games: int = 0
    """In play now, or saved in the store."""
    net: str = ""
    net_announced_at: float | None = None
    rejected_nets: list[RejectedNet] = []
    """The last few. One whose `time` is after `net_announced_at` has not been made good by a newer net."""
    nets_rejected: int = 0
    """How many since the coordinator started."""


class Event(_Frozen):
    time: float
    level: Literal["info", "warning", "error"]
    text: str


class Board(_Frozen):
    """A game in play."""

    node: str
    gpu: str
    job: str
    rows: list[str]
    """From the top: `X` is black, `O` is white and `.` is empty."""
    moves: int


class FleetStatus(_Frozen):
    time: float
    started_at: float
    """When the coordinator started. Every worker's totals count from then, or from its own start if that is earlier."""
    store: str
    standby: bool = False
    """True while another coordinator leads this store, and this one only waits to take over."""
    stopped: bool = False
    """True in the last status of a coordinator that has ended."""
    store_problem: str = ""
    """Why the coordinator cannot reach the store, if it cannot."""
    workers_waiting: int = 0
    """Workers that the jobs could use and that no node has room for: the demand shown to the autoscaler."""
    nodes: list[NodeStatus] = []
    jobs: list[JobStatus] = []
    events: list[Event] = []
    """The most recent, oldest first."""
    boards: list[Board] = []
