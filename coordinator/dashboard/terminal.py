"""`katafleet status`: reads the overview from the store, and shows it in a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime

from rich import box
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from katafleet.common import clock
from katafleet.coordinator.dashboard.job_overview import JobOverview
from katafleet.coordinator.dashboard.overview import (
    NodeOverview,
    Overview,
    WorkerOverview,
    build_overview,
    never_served,
    outage_notice,
)
from katafleet.coordinator.dashboard.wording import device_name, percent
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.reporting.store_reading import StoreReader, StoreReading
from katafleet.coordinator.status import Board, TrainerStatus
from katafleet.coordinator.workers.live_workers import SILENT_SECONDS
from katafleet.storage import DamagedObject, Store, StoreUnavailable, open_store

_WATCH_SECONDS = 2.0
_PIPE_COLUMNS = 200
_MAX_FIGURE_COLUMNS = 19
"""A longer count and target take two lines, so that the table of jobs fits 80 columns."""
_MAX_WORKERS_LISTED = 16
"""In a larger fleet, a worker gets its own line only if it is in trouble while others on its node are not."""
_EVENTS, _BOARDS, _BOTS, _GATES = 6, 3, 8, 3
_LEVEL_STYLES = {"info": "", "warning": "yellow", "error": "red"}

_Cell = str | Text


def show_status(store_url: str, *, watch: bool, as_json: bool) -> None:
    """Print the store's overview once or, with `watch`, repeatedly until Ctrl-C."""
    store, console = open_store(store_url), Console()
    if not console.is_terminal:
        console.width = _PIPE_COLUMNS
    overviews = _follow(store) if watch else [read_overview(store)]
    with suppress(KeyboardInterrupt):
        if watch and console.is_terminal and not as_json:
            with Live(console=console, screen=True, auto_refresh=False) as live:
                for overview in overviews:
                    live.update(render(overview, max_nodes=max(3, console.height - 20)), refresh=True)
        for overview in overviews:
            if as_json:
                print(overview.model_dump_json(indent=None if watch else 2, ensure_ascii=True), flush=True)
            else:
                console.print(render(overview), crop=False)


def read_overview(store: Store) -> Overview:
    return _overview(store, StoreReader(store).read())


def _overview(store: Store, reading: StoreReading, problem: str = "") -> Overview:
    now = clock.now()
    status = reading.status(now)
    if status is None and reading.unread:
        raise DamagedObject(reading.unread[0])
    if status and problem:
        status = status.replace(store_problem=problem)
    overview = never_served(store.url, reading.jobs.values()) if status is None else build_overview(status, now)
    if not problem:
        return overview
    # While the store is unreachable, an old status does not mean that the coordinator has failed.
    return overview.replace(coordinator="stale", notices=[outage_notice(problem)], store_reachable=False, hint="")


def _follow(store: Store) -> Iterator[Overview]:
    """Yield a new overview every few seconds.

    The store is read on another thread, so that a read that hangs does not leave old speeds on the screen.
    """
    reader = StoreReader(store)
    reading, read_at, problem = reader.read(), clock.monotonic(), ""
    yield _overview(store, reading)

    def read() -> float:
        nonlocal reading, read_at, problem
        try:
            reading, read_at, problem = reader.read(), clock.monotonic(), ""
        except StoreUnavailable as error:
            problem = str(error)
        return _WATCH_SECONDS / 2

    with closing(Repeater("read the store", read)):
        while True:
            clock.sleep(_WATCH_SECONDS)
            silence = clock.monotonic() - read_at
            hangs = f"{store.url} has not answered for {silence:.0f} s" if silence > SILENT_SECONDS else ""
            yield _overview(store, reading, problem or hangs)


def render(overview: Overview, max_nodes: int | None = None) -> RenderableType:
    """Lay out an overview for the terminal. `max_nodes` limits the table of nodes, to fit a full-screen view."""
    when = "" if overview.time is None else f"  {_clock(overview.time)}"
    title = f"{overview.store}  coordinator: {overview.coordinator}{when}"
    parts: list[RenderableType] = [_text(f"{title}  katafleet {overview.version}", "bold")]
    parts += [_text(notice, "yellow") for notice in overview.notices]
    if overview.coordinator == "starting":
        return Group(*parts, "- evals/s, - rows, - games")
    # Hide the speeds and boards of a fleet that has stopped, since they would look current.
    is_live = overview.coordinator not in ("stopped", "none")
    parts += [_totals(overview, is_live), "", *_jobs(overview.jobs, is_live)]
    if overview.totals.unlisted_jobs:
        parts.append(f"older jobs that the totals also count: {overview.totals.unlisted_jobs:,}")
    if overview.hint:
        command = _text(overview.hint)
        if max_nodes is None:  # let the terminal wrap it, so that it can be pasted as one line
            command.overflow, command.no_wrap = "ignore", True
        parts += ["No submitted job is open. Add one:", command]
    if is_live:
        parts += ["", *_nodes(overview.nodes, max_nodes)]
    if overview.events:
        events = overview.events[-_EVENTS:]
        parts += ["", *(_text(f"{_clock(e.time)}  {e.text}", _LEVEL_STYLES[e.level]) for e in events)]
    if is_live and overview.boards:
        parts += ["", Columns(map(_board, overview.boards[:_BOARDS]), padding=(1, 3))]
    return Group(*parts)


def _text(text: str, style: str = "") -> Text:
    """Escape text from the store, so that Rich finds no markup in it and the terminal no control codes."""
    return Text("".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text), style)


def _clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%b %d %H:%M:%S}"


def _out_of(done: int, wanted: int | None) -> Text:
    line = f"{done:,}/{wanted:,}" if wanted else f"{done:,}"
    return Text(line if len(line) <= _MAX_FIGURE_COLUMNS else line.replace("/", "\n/"))


def _table(headings: str, rows: Iterable[Sequence[_Cell]]) -> Table:
    """Build a table from comma-separated headings. A heading that starts with # marks a numeric column."""
    columns = (
        Column(name.lstrip("#"), justify="right", no_wrap=True) if name[0] == "#" else Column(name, overflow="fold")
        for name in headings.split(",")
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(_text(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _totals(overview: Overview, is_live: bool) -> Text:
    totals = overview.totals
    games = f"{totals.games:,} games"
    if totals.match_games:
        games = f"{totals.games - totals.match_games:,} selfplay games, {totals.match_games:,} match games"
    if not is_live:
        return Text(f"{totals.rows:,} rows, {games}")
    figures = [
        f"{totals.evals_per_s:,.0f} evals/s",
        f"{totals.rows:,} rows" + (f" (about {totals.rows_per_hour:,.0f} an hour)" if totals.rows_per_hour else ""),
        f"{games} and {totals.live_games:,} in play",
    ]
    size = f"nodes: {totals.nodes:,} ({totals.slow_nodes:,} slow), workers playing: {totals.playing:,}"
    silent = f", {totals.silent:,} silent" if totals.silent else ""
    wanted = f", {totals.workers_waiting:,} more wanted" if totals.workers_waiting else ""
    return Text(f"{', '.join(figures)}\n{size}{silent}{wanted}")


def _jobs(jobs: list[JobOverview], is_live: bool) -> Iterator[RenderableType]:
    if not jobs:
        return
    rows = (
        (
            job.name,
            "starting" if job.starting else job.state if is_live or job.state not in ("running", "waiting") else "open",
            _out_of(job.games, job.games_wanted),
            _out_of(job.rows, job.rows_wanted),
            _out_of(job.workers, job.gpu_limit),
            percent(job.progress and int(100 * job.progress) / 100),
        )
        for job in jobs
    )
    yield _table("JOB,STATE,#GAMES,#ROWS,#WORKERS,#DONE", rows)
    for job in jobs:
        nets = [job.net and f"its net is {job.net}", job.next_net and f"loading {job.next_net}"]
        facts = [job.outlook, *(() if job.bots else nets)]  # a match has no single net, but one for each bot
        if job.outlook and (is_live or job.waits_for):
            yield _text(f"{job.name}: {'; '.join(filter(None, facts))}")
        if job.spool_games and is_live:
            yield _text(f"{job.name}: finished games that wait for a commit: {job.spool_games:,}")
        if job.saved_games and not job.is_over:
            yield _text(f"{job.name}: games in play: {job.live_games - job.saved_games:,}, saved: {job.saved_games:,}")
        yield from (_text(f"{job.name}: {fact}") for fact in _results(job))
        if job.note:
            yield _text(f"{job.name}: {job.note}", "red")


def _results(job: JobOverview) -> Iterator[str]:
    if not job.parent and (scores := [f"{it.name} has {it.points:g} of {it.games:,}" for it in job.bots if it.games]):
        yield ", ".join(scores[:_BOTS]) + (f", and {len(scores) - _BOTS} more bots" if len(scores) > _BOTS else "")
    yield from (gate.text() for gate in job.gates[-_GATES:])
    for net in job.elo_curve[-1:]:
        cost = f"rating has taken {job.rating_share_used:.1%} of its GPU time"
        yield f"{net.name} is at {net.elo:+,.0f} +/- {net.elo_error:,.0f} Elo from {job.elo_curve[0].name}; {cost}"
    if anchor := job.anchor:
        yield f"the anchor {anchor.name} is at {anchor.elo:+,.0f} +/- {anchor.elo_error:,.0f} Elo"
    if job.trainer:
        yield from [] if job.training in job.note else [job.training]
        yield from _learning(job.trainer)


def _learning(trainer: TrainerStatus) -> Iterator[str]:
    if trainer.nets:
        speed = "" if trainer.samples_per_s is None else f" at {trainer.samples_per_s:,.0f} samples/s"
        losses = f"policy loss {trainer.policy_loss:.3f}, value loss {trainer.value_loss:.3f}"
        yield f"{trainer.nets:,} nets from {trainer.samples:,} samples{speed}; {losses}"
        age = f"{trainer.data_age_nets:.1f} nets and {(trainer.data_age_seconds or 0) / 60:,.1f} minutes"
        yield f"the last epoch drew on {trainer.window_rows:,} rows, which were on average {age} old"


def _nodes(nodes: list[NodeOverview], max_nodes: int | None) -> Iterator[RenderableType]:
    if not nodes:
        yield "No nodes."
        return
    lists_all = sum(len(node.workers) for node in nodes) <= _MAX_WORKERS_LISTED
    rows = []
    for node in nodes[:max_nodes]:
        state = node.trouble if node.trouble and node.state == "alive" else node.state
        rows.append(_speed_row(_text(node.name, "bold"), state, node, is_bad=state not in ("alive", "draining")))
        running = [worker for worker in node.workers if worker.phase != "stopped"]
        troubled = [worker for worker in running if worker.reason or worker.phase == "silent"]
        listed = running if lists_all else troubled if len(troubled) < len(running) else []
        for worker in listed:
            name, state = f"  {device_name(worker.gpu)} {worker.job}", "slow" if worker.slow else worker.phase
            rows.append(_speed_row(name, state, worker, is_bad=state in ("slow", "silent")))
    headings = "NODE,STATE,#EVALS/S,#DEVICE,#HOST,#FILL,#SPOOL,HEALTH,LIMIT"
    if not any(row[-2] for row in rows):  # as on CPUs
        headings, rows = headings.replace("HEALTH,", ""), [[*row[:-2], row[-1]] for row in rows]
    yield _table(headings, rows)
    if hidden := len(nodes) - len(nodes[:max_nodes]):
        yield f"{hidden:,} more nodes do not fit: without --watch, all are listed"
    noted = (node for node in nodes[:max_nodes] if node.note)
    yield from (_text(f"{node.name}: {node.note}", "red" if node.trouble else "") for node in noted)


def _speed_row(name: _Cell, state: str, of: NodeOverview | WorkerOverview, *, is_bad: bool) -> list[_Cell]:
    style = "bold red" if is_bad else ""
    shares = map(percent, (of.device_busy, of.host_busy, of.batch_fill))
    figures = f"{of.evals_per_s:,.0f}", *shares, f"{of.spool_rows:,}"
    health = _health(of.workers if isinstance(of, NodeOverview) else [of])
    return [name, _text(state, style), *figures, health, _text(of.limit or "-", style)]


def _health(workers: Sequence[WorkerOverview]) -> str:
    """Describe the workers' GPUs: the highest temperature, every reason for throttling, and the ECC errors."""
    # A GPU has an entry for each job that it has lately played. A running worker's is the current one.
    gpus = {it.gpu: it for it in sorted(workers, key=lambda it: it.phase != "stopped")}.values()
    hottest = max((it.gpu_celsius for it in gpus if it.gpu_celsius is not None), default=None)
    facts = [] if hottest is None else [f"{hottest:.0f} C"]
    facts += dict.fromkeys(why for it in gpus if it.gpu_throttle for why in it.gpu_throttle.split(", "))
    errors = {
        "uncorrectable": sum(it.gpu_uncorrected_errors or 0 for it in gpus),
        "corrected": sum(it.gpu_corrected_errors or 0 for it in gpus),
    }
    return ", ".join(facts + [f"ECC {count:,} {kind}" for kind, count in errors.items() if count])


def _board(board: Board) -> Text:
    return Text("\n").join([*(_text(" ".join(row)) for row in board.rows), Text(f"move {board.moves}", "dim")])
