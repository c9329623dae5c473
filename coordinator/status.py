"""A snapshot of the fleet, as the dashboard, the metrics and `katafleet status` show it. Times are Unix seconds."""

from typing import Literal, Self

from katafleet.common.frozen import Frozen
from katafleet.storage.records.trainer import Learning, TrainerPhase


class Totals(Frozen):
    """A worker's cumulative counters."""

    evals: int = 0
    cache_hits: int = 0
    visits: int = 0
    moves: int = 0
    games: int = 0
    """`games` and `rows` count finished games, whether committed yet or not."""
    rows: int = 0
    committed_games: int = 0
    committed_rows: int = 0
    bucket_evals: dict[int, int] = {}
    """The positions sent to the net, without padding, by the size of the bucket that ran them."""
    bucket_batches: dict[int, int] = {}
    device_seconds: float = 0.0
    host_seconds: float = 0.0
    """The CPU time of the engine threads."""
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
"""What a worker is doing.

`waiting`: no game is available. `paused`: the spool is full, so play waits for commits. `silent`: its last report is
too old to rely on. `set-aside`: it holds a quarantined device and does not play.
"""

Limit = Literal["device", "host", "games", "packing", "upload"]
"""`host` stands for the search threads, `games` for those that run the games' Python, and `upload` for the store."""


class WorkerStatus(Frozen):
    """The status of one job on one device. It outlives the worker's process, so its totals continue after a restart."""

    job: str
    gpu: str
    """The GPU's index on its node, such as `3`, or `cpu0`, `cpu1` and so on for CPU workers."""
    phase: Phase
    backend: str = ""
    device: str = ""
    threads: int = 0
    """The number of engine threads. The host is the bottleneck if `host_seconds` grows by nearly this much a second."""
    net: str = ""
    """The net in play."""
    net_announced_at: float | None = None
    live_games: int = 0
    totals: Totals = Totals()
    evals_per_s: float = 0.0
    """This and the next three are averages over the last half minute."""
    moves_per_s: float = 0.0
    device_busy: float = 0.0
    """The fraction of time that the device had work, from 0 to 1."""
    host_busy: float = 0.0
    """The fraction of time that the engine threads were busy on average, from 0 to 1."""
    games_share: float = 0.0
    """The share of the live games that were with the games' threads or waiting for them, over the last half minute."""
    search_share: float = 0.0
    """The same for the search threads. The other games wait for the device."""
    held_for_packing: float = 0.0
    """The fraction of the last half minute's play that was lost to waiting for finished games to be packed."""
    held_for_upload: float = 0.0
    """The same for waiting for the store."""
    spool_games: int = 0
    """`spool_games` and `spool_rows` count the games that are finished but not yet committed."""
    spool_rows: int = 0
    store_problem: str = ""
    last_commit_at: float | None = None
    restarts: int = 0
    gpu_load: float | None = None
    """The GPU's utilisation from 0 to 1, if the driver reports it."""
    gpu_watts: float | None = None
    gpu_celsius: float | None = None
    gpu_throttle: str = ""
    """Why the driver has lately held the GPU's clocks down, such as `temperature`. Empty if it has not."""
    gpu_corrected_errors: int | None = None
    """This and the next are the driver's counts of ECC errors. They may go back to 0 when it is reloaded."""
    gpu_uncorrected_errors: int | None = None
    silent_seconds: float = 0.0
    """The time since its last report, if it is `silent`."""
    stalled: bool = False
    """True if it reports and should be playing, but its counters have not changed for half a minute."""
    warming_up: bool = False
    """True while its speeds cover too few seconds to be compared with others', as when it has just begun to play."""
    in_first_moves: bool = False
    """True until it has made a move for each live game. A move counts as it ends, so `moves_per_s` is too low."""

    def ended(self) -> Self:
        """Return the `stopped` status that remains once the worker's process is gone."""
        kept = ("job", "gpu", "backend", "device", "threads", "totals", "last_commit_at", "restarts")
        errors = ("gpu_corrected_errors", "gpu_uncorrected_errors")  # they may be why it stopped
        return type(self)(**{key: getattr(self, key) for key in (*kept, *errors)}, phase="stopped")

    def silenced(self, seconds: float) -> Self:
        """Return the `silent` status after `seconds` with no report. It keeps the counters, and clears the speeds."""
        if self.phase in ("stopped", "silent"):
            return self
        speeds = dict.fromkeys(("evals_per_s", "moves_per_s", "device_busy", "host_busy"), 0.0)
        unknown = {"gpu_load": None, "gpu_watts": None, "stalled": False, "store_problem": ""}
        return self.replace(
            phase="silent", silent_seconds=seconds, gpu_celsius=None, gpu_throttle="", **speeds, **unknown
        )


class QuarantinedDevice(Frozen):
    """A device that kept failing, and gets no work for a while. The status calls it "set aside"."""

    gpu: str
    since: float
    reason: str


class NodeFailure(Frozen):
    """A worker or coordinator process that failed."""

    gpu: str | None
    """The worker's device. Empty if the worker never reported one, and None for the coordinator itself."""
    time: float
    reason: str
    replaced: bool = False
    """True once another worker has played in its place."""


class NodeStatus(Frozen):
    """One node, with its workers and their failures."""

    name: str
    """The host name, with the end of Ray's node id added if another live node has the same one."""
    state: Literal["alive", "draining", "dead"]
    accelerator: str = ""
    gpus: int = 0
    cores: int = 0
    workers: list[WorkerStatus] = []
    """The running workers, and those that `stopped` recently."""
    set_aside: list[QuarantinedDevice] = []
    failures: list[NodeFailure] = []
    """The latest failures within the last 15 minutes, oldest first."""
    unheard_workers: int = 0
    """The number of silent workers that have never reported, and so are not among `workers`."""
    ray_id: str = ""
    """Ray's node id. It is set only on a cluster, whose nodes several coordinators may share."""
    own: bool = True
    """False if this is another coordinator's node, known through the store."""


class RejectedNet(Frozen):
    """A net file that cannot be played."""

    name: str
    time: float
    reason: str
    stands: bool = True
    """True until the file is replaced or removed, or the source has a newer good net."""


class BotScore(Frozen):
    """One bot's results in the committed games of a match."""

    name: str
    games: int
    wins: int
    points: float
    """Points as a gate counts them: a draw is half, and a game at the move limit is scored as it stands."""


class GateStatus(Frozen):
    """One test of a candidate net against the net in play."""

    job: str
    candidate: str
    baseline: str
    games: int
    games_wanted: int
    points: float
    """The candidate's points."""
    required_share: float
    """The fraction of `games_wanted` that the candidate needs in points to pass."""
    verdict: Literal["open", "passed", "failed", "cancelled"]
    problem: str = ""
    time: float
    """When the gate ended or, if it is still open, when it started."""

    def text(self) -> str:
        what = {"open": "is in its gate", "cancelled": "was not judged in its gate"}.get(self.verdict)
        score = f"{self.points:g} to {self.games - self.points:g} in {self.games:,} of {self.games_wanted:,} games"
        return f"{self.candidate} {what or f'{self.verdict} its gate'} against {self.baseline}: {self.problem or score}"


class NetRating(Frozen):
    """One point of a job's Elo curve. Each error is one standard error."""

    name: str
    rows: int
    """The rows that the job had made when the net was announced."""
    gpu_hours: float
    """The GPU time that the job's selfplay had used by then."""
    games: int
    elo: float
    """The rating relative to the job's first net."""
    elo_error: float
    gain: float | None = None
    """The rating relative to the net that was rated before it."""
    gain_error: float | None = None


WaitingSide = Literal["selfplay", "trainer"]


class TrainerStatus(Learning):
    """What `katafleet train` is doing for a job, and how far it has come."""

    state: TrainerPhase | Literal["silent", "absent"]
    """`silent`: it has written nothing for a minute. `absent`: it has never started."""
    time: float | None = None
    """When it last wrote to the store."""
    problem: str = ""
    net: str = ""
    """Its newest net, which may have yet to pass a gate."""
    rows_to_next_epoch: int = 0
    waiting: WaitingSide | None = None
    """The side that is ahead, and waits for the other."""

    @property
    def is_running(self) -> bool:
        return self.state not in ("stopped", "failed", "silent", "absent")


JobState = Literal["running", "waiting", "capped", "paused", "draining", "drained", "cancelled", "finished"]
"""`waiting`: open, but with no worker. `capped`: it has enough rows for now, and waits for a net or its trainer."""


class JobActivity(Frozen):
    """What only a job's coordinator knows about it. Everything else about a job is read from the store."""

    name: str
    workers: int = 0
    live_games: dict[int, int] = {}
    """The games in play, by the lane of each worker that plays."""
    finished: dict[int, tuple[int, int]] = {}
    """The games and rows that each worker's lane has ever finished, whether committed yet or not."""
    net: str = ""
    """The net that most of its workers play."""
    net_announced_at: float | None = None
    problem: str = ""
    rejected_nets: list[RejectedNet] = []
    nets_rejected: int = 0


class JobStatus(Frozen):
    """One job's limits, progress and nets, as `job_status` derives them from its snapshot and its activity."""

    name: str
    state: JobState
    problem: str = ""
    """Why the job cannot play, if it cannot."""
    waits_for: Literal["run", "serve"] | None = None
    """The command that would play this job, if it is open and no running coordinator knows of it."""
    starting: bool = False
    """True if it is `waiting` only because a running coordinator has yet to read it and start its workers."""
    priority: int = 0
    workers: int = 0
    gpu_limit: int | None = None
    games_wanted: int | None = None
    rows_wanted: int | None = None
    rows_per_net: int | None = None
    commit_seconds: float = 60.0
    board_areas: dict[int, float] = {}
    """The probability of each board area, in points. Empty once the job is over."""
    games: int = 0
    """`games` and `rows` count what is committed to the store."""
    rows: int = 0
    spool_games: int = 0
    """`spool_games` and `spool_rows` count what its workers have finished beyond those."""
    spool_rows: int = 0
    live_games: int = 0
    """The unfinished games: those in play now, and those saved in the store."""
    saved_games: int = 0
    """The part of `live_games` that no worker is playing."""
    net: str = ""
    """The net that most of its workers play or, if it has no worker, the net that a new one would get."""
    net_announced_at: float | None = None
    next_net: str = ""
    """A net that is announced, and that most of its workers have yet to load and check."""
    rejected_nets: list[RejectedNet] = []
    """The standing and the most recent rejections, oldest first."""
    nets_rejected: int = 0
    """The number of nets rejected since the coordinator started."""
    bots: list[BotScore] = []
    """The bots' scores. Empty unless the job is a match."""
    parent: str = ""
    """For a gate or a rating match, the name of its selfplay job."""
    gates: list[GateStatus] = []
    """A selfplay job's most recent gates, oldest first."""
    gates_failed: int = 0
    """The number of candidates in a row that have not passed."""
    elo_curve: list[NetRating] = []
    anchor: NetRating | None = None
    """The fixed net of `--anchor`, on the scale of `elo_curve`."""
    rating_share: float | None = None
    """The fraction of the job's GPU time that `--rate` may use."""
    rating_share_used: float = 0.0
    trainer: TrainerStatus | None = None
    """None unless the job is open and takes its nets from `katafleet train`."""

    @property
    def waits_for_gate(self) -> bool:
        """True if the job is waiting at its row cap, and its latest candidate did not pass."""
        return self.state == "capped" and self.gates_failed > 0 and self.trainer is None

    @property
    def finished_games(self) -> int:
        return self.games + self.spool_games

    @property
    def finished_rows(self) -> int:
        return self.rows + self.spool_rows

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")

    @property
    def standing_rejections(self) -> list[RejectedNet]:
        """The rejected nets that still need the user's attention."""
        return [] if self.is_over else [net for net in self.rejected_nets if net.stands]


Level = Literal["info", "warning", "error"]
Kind = Literal["message", "net", "gate", "change", "start", "retraction", "failure", "slow", "silent", "recovery"]
"""What an event is about. `change` is of a job, `start` of a coordinator, and `failure` of a worker, device or node."""


class Event(Frozen):
    """One log message, with the time at which what it reports happened."""

    time: float
    level: Level
    text: str
    kind: Kind = "message"
    node: str = ""
    """The node that it is about, if any."""
    seconds: float | None = None
    """The length of the spell that it ends, if it ends one."""


class Board(Frozen):
    """A game in play."""

    node: str
    gpu: str
    job: str
    rows: list[str]
    """The board's rows from the top: `X` is black, `O` is white and `.` is empty."""
    moves: int


class FleetStatus(Frozen):
    """The nodes, jobs and recent events that a coordinator knows at one instant."""

    time: float
    started_at: float
    """When the coordinator started. A worker's totals count from then, or from its own start if that is earlier."""
    store: str
    version: str = ""
    """The coordinator's version of katafleet."""
    machine: str = ""
    pid: int = 0
    """`machine` and `pid` identify the coordinator's process, in the same way as for a lane's holder."""
    of_run: bool = False
    """True if the coordinator belongs to a `run` rather than to `serve`. A store may have several of those."""
    starting: bool = False
    """True until the jobs are read and the workers have reported. Until then an empty list or a 0 means "unknown"."""
    died: bool = False
    """True if the reader of this status found that the coordinator's process is gone."""
    standby: bool = False
    """True while another coordinator leads this store, and this one only waits to take over."""
    stopped: bool = False
    """True in the last status of a coordinator that has ended."""
    store_problem: str = ""
    """Why the coordinator cannot reach the store, if it cannot."""
    version_problem: str = ""
    """A warning, if workers of another version are running on the coordinator's cluster."""
    placement_notice: str = ""
    """An explanation with its remedy, if the jobs wait because the cluster has no GPU."""
    unread: list[str] = []
    """Why other coordinators' statuses, or some jobs, are missing from this one."""
    workers_waiting: int = 0
    """The number of workers that the jobs could use but no node has room for: the demand shown to the autoscaler."""
    nodes: list[NodeStatus] = []
    activity: list[JobActivity] = []
    jobs: list[JobStatus] = []
    """The store's jobs. A coordinator does not publish them: a reader adds them with `with_jobs`."""
    events: list[Event] = []
    """The most recent log messages, oldest first."""
    boards: list[Board] = []
