"""Gives the scores of matches and gates."""

from katafleet.coordinator.status import BotScore, GateStatus
from katafleet.storage import BASELINE, CANDIDATE, JobSnapshot


def bot_scores(snapshot: JobSnapshot) -> list[BotScore]:
    """Return each bot's results. The list is empty for selfplay."""
    match, tally = snapshot.job.spec.match, snapshot.progress.tally
    return [
        BotScore(name=net.name, games=tally.games_of(bot), wins=tally.wins(bot), points=tally.points(bot))
        for bot, net in enumerate(match.nets if match else ())
    ]


def gate_status(gate: JobSnapshot) -> GateStatus:
    job, match, broken = gate.job, gate.job.spec.match, gate.job.broken_net
    assert match is not None and match.required_share is not None
    return GateStatus(
        job=job.name,
        candidate=match.nets[CANDIDATE].name,
        baseline=match.nets[BASELINE].name,
        games=gate.progress.games,
        games_wanted=job.spec.games or 0,
        points=gate.progress.tally.points(CANDIDATE),
        required_share=match.required_share,
        verdict=gate.verdict or "cancelled" if job.is_over else "open",
        problem=f"the net {broken.name} is withdrawn: {broken.reason}" if broken else gate.problem,
        time=job.changed,
    )
