"""`--rate`: plays a job's new nets against earlier ones, within a share of its GPU time."""

import logging
from collections.abc import Sequence

from katafleet.configs import parse_config, with_bots
from katafleet.coordinator.matches.children import Children
from katafleet.coordinator.matches.specs import child_spec
from katafleet.storage import BotNet, Job, JobSummary, MatchSpec, NetRef, Store, earlier_nets, withdrawal_of

log = logging.getLogger(__name__)

OPPONENTS_BACK = (1, 2, 4)
"""A new net's opponents among the rated nets, counted back from the latest.

Playing older nets too keeps the rating errors from accumulating.
"""


class Rater:
    """Runs one rating match at a time for a job, always for the net in play. Not thread-safe."""

    def __init__(self, store: Store, job: Job, children: Children) -> None:
        assert job.spec.rate is not None
        self._store, self._children, self._share = store, children, job.spec.rate.share
        self._config = parse_config(job.spec.rate.config_text)

    def step(self, job: Job, net: NetRef, selfplay_seconds: float) -> bool:
        """Submit a rating match for `net` if it has had none and the budget allows. Returns True if it did."""
        matches = self._children.of("rating")
        met = {bot.sha256 for it in matches if it.match for bot in it.match.nets}
        if self._children.is_busy("rating", net.sha256) or net.sha256 in met:
            return False
        gate_seconds = sum(gate.device_seconds for gate in self._children.of("gate"))
        if not can_afford(matches, selfplay_seconds + gate_seconds, self._share):
            return False
        if not (opponents := self._opponents(job, net, matches)):
            return False
        assert self._config.match is not None
        nets = (_bot_net(net), *opponents)
        pairs = [pair for bot in range(1, len(nets)) for pair in ((0, bot), (bot, 0))]
        games = max(1, round(self._config.match.games / len(pairs))) * len(pairs)  # whole rounds
        config = with_bots(self._config, [bot.name for bot in nets], pairs, games)
        match = MatchSpec(nets=nets, purpose="rating", parent=job.id)
        child = self._children.submit(child_spec(job, matches, config, match))
        log.info("%s rates the net %s against %s", child.name, net.name, ", ".join(bot.name for bot in opponents))
        return True

    def _opponents(self, job: Job, net: NetRef, matches: Sequence[JobSummary]) -> list[BotNet]:
        played = [it.match.nets for it in matches if it.match and it.state == "finished"]
        rated = [played[0][-1], *(nets[0] for nets in played)] if played else []
        if chosen := [
            rated[-back] for back in OPPONENTS_BACK if back <= len(rated) and self._is_playable(rated[-back])
        ]:
            return chosen
        earlier = map(_bot_net, reversed(list(earlier_nets(self._store, job.id, net))))
        first = next(filter(self._is_playable, [*reversed(rated), *earlier]), None)
        return [first] if first else []

    def _is_playable(self, net: BotNet) -> bool:
        return not withdrawal_of(self._store, net.sha256, self._config.evaluator.wants_fp16)


def can_afford(matches: Sequence[JobSummary], other_seconds: float, share: float) -> bool:
    """Return whether one more match, costing as much as the last, keeps rating within its share of GPU time.

    The first match's cost is unknown, and counts as 0.
    """
    last_cost = next((it.device_seconds for it in reversed(matches) if it.state == "finished"), 0.0)
    seconds = sum(it.device_seconds for it in matches) + last_cost
    return seconds <= share * (seconds + other_seconds)


def _bot_net(net: NetRef) -> BotNet:
    return BotNet(name=net.name, sha256=net.sha256, rows=net.rows, device_seconds=net.device_seconds)
