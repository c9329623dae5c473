"""Builds the status of matches, and of a selfplay job's gates and ratings, from the store's job summaries."""

from collections.abc import Sequence
from itertools import takewhile

from katafleet.coordinator.status import BotScore, GateStatus
from katafleet.storage import BASELINE, CANDIDATE, JobSummary, MatchSpec, Tally

GATES_SHOWN = 10


def bot_scores(match: MatchSpec | None, tally: Tally) -> list[BotScore]:
    return [
        BotScore(name=net.name, games=tally.games_of(bot), wins=tally.wins(bot), points=tally.points(bot))
        for bot, net in enumerate(match.nets if match else ())
    ]


def gate_status(gate: JobSummary) -> GateStatus:
    match, broken = gate.match, gate.broken_net
    assert match is not None and match.required_share is not None
    return GateStatus(
        job=gate.name,
        candidate=match.nets[CANDIDATE].name,
        baseline=match.nets[BASELINE].name,
        games=gate.games,
        games_wanted=gate.games_wanted or 0,
        points=gate.tally.points(CANDIDATE),
        required_share=match.required_share,
        verdict=gate.verdict or "cancelled" if gate.is_over else "open",
        problem=f"the net {broken.name} is withdrawn: {broken.reason}" if broken else gate.problem,
        time=gate.changed,
    )


def learning_fields(job: JobSummary, children: Sequence[JobSummary]) -> dict[str, object]:
    """Return the `JobStatus` fields about a selfplay job's gates and ratings. `children` must be oldest first."""
    gates = [it for it in children if it.match and it.match.purpose == "gate"]
    ratings = [it for it in children if it.match and it.match.purpose == "rating"]
    judged = [it.verdict for it in reversed(gates) if it.is_over]
    fields: dict[str, object] = {
        "gates": [gate_status(gate) for gate in gates[-GATES_SHOWN:]],
        "gates_failed": sum(1 for _ in takewhile(lambda verdict: verdict != "passed", judged)),
    }
    if ratings:
        from katafleet.coordinator.ratings.curve import elo_curve  # imported late, since it loads NumPy

        seconds = job.device_seconds + sum(it.device_seconds for it in children)
        fields["elo_curve"] = elo_curve(tuple(it for it in ratings if it.state == "finished"))
        fields["rating_share_used"] = sum(it.device_seconds for it in ratings) / seconds if seconds else 0.0
    return fields
