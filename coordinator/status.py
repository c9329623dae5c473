"""The fleet at one instant, as the dashboard, the metrics and `katafleet status` show it. Times are Unix seconds."""

from typing import Literal, Self

from katafleet.common.frozen import Frozen


class Totals(Frozen):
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


Phase = Literal["starting", "compiling", "playing", "waiting", "paused", "silent", "stopping", "stopped", "set-aside"]
"""`waiting`: no game is free to take. `paused`: the store is out of reach and the spool is full. `silent`: there has
been no word of it for too long to say what it does."""


class WorkerStatus(Frozen):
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
    silent_seconds: float = 0.0
    """Since the last word of it, if it is `silent`."""
    stalled: bool = False
    """It answers and should be playing, but its counts have stood still for half a minute."""

    def ended(self) -> Self:
        """What is kept of it once its process is gone."""
        kept = ("job", "gpu", "backend", "device", "threads", "totals", "last_commit_at", "restarts")
        return type(self)(**{key: getattr(self, key) for key in kept}, phase="stopped")

    def silenced(self, seconds: float) -> Self:
        """What can still be said of it after so long with no word: its counts, but no speed."""
        if self.phase in ("stopped", "silent"):
            return self
        speeds = dict.fromkeys(("evals_per_s", "moves_per_s", "device_busy", "host_busy"), 0.0)
        unknown = {"gpu_load": None, "gpu_watts": None, "stalled": False, "store_problem": ""}
        return self.replace(phase="silent", silent_seconds=seconds, **speeds, **unknown)


class SetAside(Frozen):
    """A device that kept failing, and gets no work for a while."""

    gpu: str
    since: float
    reason: str


class NodeFailure(Frozen):
    """A process that ended badly."""

    gpu: str | None
    """Names the worker's device. Empty if it never said which it had, and None for the coordinator itself."""
    time: float
    reason: str


class NodeStatus(Frozen):
    """One node, with its workers and their failures."""

    name: str
    """The host name, with the end of Ray's node id added if another live node has the same one."""
    state: Literal["alive", "draining", "dead"]
    accelerator: str = ""
    gpus: int = 0
    cores: int = 0
    workers: list[WorkerStatus] = []
    """Those that run now, and for a while those that have `stopped`."""
    set_aside: list[SetAside] = []
    failures: list[NodeFailure] = []
    """The last few of the last 15 minutes, oldest first."""
    unheard_workers: int = 0
    """Silent workers that have never answered, and so are not among `workers`."""
    ray_id: str = ""
    """Set on a cluster, whose nodes several coordinators may use."""
    own: bool = True
    """False if this is another coordinator's node, known through the store."""


class RejectedNet(Frozen):
    """A net file that cannot be played."""

    name: str
    time: float
    reason: str
    stands: bool = True
    """Whether the file has yet to be replaced or removed."""


class BotScore(Frozen):
    """What one bot of a match has earned in its committed games."""

    name: str
    games: int
    wins: int
    points: float
    """As a gate counts them: a draw is half, and a game at the move limit is scored as it stands."""


class GateStatus(Frozen):
    """One test of a candidate net against the net in play."""

    job: str
    candidate: str
    baseline: str
    games: int
    games_wanted: int
    points: float
    """The candidate's."""
    required_share: float
    """Of `games_wanted`."""
    verdict: Literal["open", "passed", "failed", "cancelled"]
    problem: str = ""
    time: float
    """Of its end, or else of its start."""

    def text(self) -> str:
        what = {"open": "is in its gate", "cancelled": "was not judged in its gate"}.get(self.verdict)
        score = f"{self.points:g} to {self.games - self.points:g} in {self.games:,} of {self.games_wanted:,} games"
        return f"{self.candidate} {what or f'{self.verdict} its gate'} against {self.baseline}: {self.problem or score}"


class NetRating(Frozen):
    """One point of a job's Elo curve. An error is one standard error."""

    name: str
    rows: int
    """What the job had made when the net came."""
    gpu_hours: float
    """What its selfplay had taken by then."""
    games: int
    elo: float
    """Above the job's first net."""
    elo_error: float
    gain: float | None = None
    """Above the net that was rated before it."""
    gain_error: float | None = None


JobState = Literal["running", "waiting", "capped", "paused", "draining", "drained", "cancelled", "finished"]
"""`waiting`: open, but with no worker. `capped`: it has its rows for this net, and waits for a newer one."""


class JobStatus(Frozen):
    """One job's limits, progress and nets."""

    name: str
    state: JobState
    problem: str = ""
    """Why the job cannot play, if it cannot."""
    waits_for: Literal["run", "serve"] | None = None
    """The command that would play an open job, if none that runs knows of it."""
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
    """The net that most of its workers play or, with no worker, the one that the next will get."""
    net_announced_at: float | None = None
    next_net: str = ""
    """A net that is announced, and that most of its workers have yet to load and check."""
    rejected_nets: list[RejectedNet] = []
    """The last few."""
    nets_rejected: int = 0
    """How many since the coordinator started."""
    bots: list[BotScore] = []
    """Empty unless it is a match."""
    parent: str = ""
    """The selfplay job that it is a gate or a rating match of."""
    gates: list[GateStatus] = []
    """A selfplay job's last few, oldest first."""
    gates_failed: int = 0
    """How many candidates in a row have not passed."""
    elo_curve: list[NetRating] = []
    rating_share: float | None = None
    """Of the job's GPU time, what `--rate` may take."""
    rating_share_used: float = 0.0

    @property
    def waits_for_gate(self) -> bool:
        """Whether it stands at its row cap while candidates fail."""
        return self.state == "capped" and self.gates_failed > 0

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")

    @property
    def standing_rejections(self) -> list[RejectedNet]:
        """Those that still need someone's attention."""
        return [] if self.is_over else [net for net in self.rejected_nets if net.stands]


class Event(Frozen):
    """One log message."""

    time: float
    level: Literal["info", "warning", "error"]
    text: str


class Board(Frozen):
    """A game in play."""

    node: str
    gpu: str
    job: str
    rows: list[str]
    """From the top: `X` is black, `O` is white and `.` is empty."""
    moves: int


class FleetStatus(Frozen):
    """The nodes, jobs and recent events that a coordinator knows at one instant."""

    time: float
    started_at: float
    """When the coordinator started. Every worker's totals count from then, or from its own start if that is earlier."""
    store: str
    version: str = ""
    """The coordinator's version of katafleet."""
    machine: str = ""
    pid: int = 0
    """With `machine`, names the coordinator's process as a lane names its holder's."""
    of_run: bool = False
    """The coordinator is that of a `run`, of which a store may have several."""
    starting: bool = False
    """True until the jobs have been read and the workers heard. Till then an empty list or a 0 means "not known"."""
    died: bool = False
    """Set by a reader that can see that the coordinator's process is gone."""
    standby: bool = False
    """True while another coordinator leads this store, and this one only waits to take over."""
    stopped: bool = False
    """True in the last status of a coordinator that has ended."""
    store_problem: str = ""
    """Why the coordinator cannot reach the store, if it cannot."""
    version_problem: str = ""
    """Set while workers of another version play on the coordinator's cluster."""
    unread: list[str] = []
    """Why other coordinators' statuses, or some jobs, are missing from this one."""
    workers_waiting: int = 0
    """Workers that the jobs could use and that no node has room for: the demand shown to the autoscaler."""
    nodes: list[NodeStatus] = []
    jobs: list[JobStatus] = []
    events: list[Event] = []
    """The most recent, oldest first."""
    boards: list[Board] = []
