"""Plays one match from start to end, for `match` and for each gate of `gatekeeper`. The SGF folder is its store."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from katafleet.common.tables import plain_table
from katafleet.coordinator.jobs.drafts import match_draft
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.coordinator.matches.scores import bot_scores
from katafleet.coordinator.matches.specs import ReadyMatch
from katafleet.coordinator.playing.progress import progress_display
from katafleet.coordinator.playing.run import RunOptions, play_job
from katafleet.coordinator.playing.signals import StopRequest
from katafleet.coordinator.status import BotScore
from katafleet.storage import JobSnapshot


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


def play_match(
    match: ReadyMatch, options: RunOptions, stop: StopRequest, seed: int | None = None
) -> tuple[MatchSummary, JobSnapshot]:
    """Play a match. If `options` names no store, a temporary one is used and nothing is kept."""
    draft = match_draft(None, match, JobOptions(seed=seed))
    with nullcontext(options.store) if options.store else TemporaryDirectory(prefix="katafleet-match-") as url:
        run, snapshot = play_job(draft, replace(options, store=url), nullcontext(stop), progress_display())
    records = run.store if options.store else None
    summary = MatchSummary(
        run.state, run.resumed, run.games, run.saved_games, bot_scores(snapshot), records, run.seconds, run.evals
    )
    return summary, snapshot
