"""Plays one match from start to end, for `match` and for each gate of `gatekeeper`. The SGF folder is its store."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from katafleet.common.tables import plain_table
from katafleet.coordinator.hosts.signals import StopRequest
from katafleet.coordinator.matches.specs import ReadyMatch
from katafleet.coordinator.reporting.matches import bot_scores
from katafleet.coordinator.reporting.progress import progress_display
from katafleet.coordinator.run import RunRequest, play_job
from katafleet.coordinator.status import BotScore
from katafleet.storage import Jobs, JobSummary, ProgressReader, Store, open_store
from katafleet.storage.totals import with_totals


@dataclass(frozen=True)
class MatchSummary:
    """How a match ended, as `--json` prints it."""

    state: str
    """`finished`, `cancelled`, or `stopped` if the same command will resume it."""
    resumed: bool
    games: int
    saved_games: int
    bots: list[BotScore]
    records: str | None
    """The folder with the game records, or None if they were not kept."""
    seconds: float
    evals: int
    """The evaluations made in this run only."""

    def text(self) -> str:
        rows = [
            (bot.name, f"{bot.games:,}", f"{bot.wins:,}", f"{bot.points / bot.games:.1%}")
            for bot in self.bots
            if bot.games
        ]
        lines = [f"match {self.state}: {self.games:,} games, after {self.seconds:,.0f} s"]
        lines += [plain_table(("BOT", "GAMES", "WINS", "SCORE"), rows)] if rows else []
        if self.records and self.state == "stopped":
            lines.append(f"{self.saved_games:,} live games are saved, and the same command resumes them")
        return "\n".join([*lines, f"records: {self.records}"] if self.records and self.games else lines)


def play_match(match: ReadyMatch, request: RunRequest, stop: StopRequest) -> tuple[MatchSummary, JobSummary]:
    """Play a match, and return its summary and that of its job.

    `request` gives the store and the hardware. If it names no store, a temporary one is used and nothing is kept.
    """
    assert match.config.match is not None
    with nullcontext(request.store) if request.store else TemporaryDirectory(prefix="katafleet-match-") as url:
        games = match.config.match.games
        whole = replace(
            request, config=match.config, store=url, games=games, match=match.spec, net_files=match.net_files
        )
        run = play_job(whole, nullcontext(stop), progress_display())
        store = open_store(url)
        job = read_summary(store, Jobs(store).find(run.job).summary())
    records = store.url if request.store else None
    scores = bot_scores(match.spec, job.tally)
    return MatchSummary(
        run.state, run.resumed, job.games, job.saved_games, scores, records, run.seconds, run.evals
    ), job


def read_summary(store: Store, job: JobSummary) -> JobSummary:
    """Return the job's summary with its totals read afresh from the store."""
    return with_totals(job, ProgressReader(store, job.id).read_whole())
