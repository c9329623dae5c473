"""`--rate`: plays a job's new nets against earlier ones, within a share of its GPU time."""

import logging
from collections.abc import Sequence

from katafleet.configs import with_bots
from katafleet.coordinator.matches.children import Children
from katafleet.coordinator.matches.specs import child_config, child_spec
from katafleet.storage import BotNet, Job, JobSnapshot, MatchSpec, NetRef, Store, earlier_nets, withdrawal_of
from katafleet.storage.records.match_specs import OPPONENTS_BACK

log = logging.getLogger(__name__)

_MIN_GROWTH = 0.01
"""A trainer's net is rated only if its job has this share more rows than at the last rated one.

A month can bring tens of thousands of nets, and each rating match stays in the store as a job.
"""


def rate_net(store: Store, snapshot: JobSnapshot, children: Children) -> bool:
    """Submit a rating match for a job's net if it has had none and the budget allows. Returns True if it did.

    A job has one rating match at a time.
    """
    job, net, matches = snapshot.job, snapshot.net, children.of("rating")
    if job.spec.rate is None or net is None:
        return False
    is_rated = any(bot.sha256 == net.sha256 for it in matches for bot in _own_nets(it))
    if children.is_busy("rating", net.sha256) or is_rated:
        return False
    last_rows = (_own_nets(matches[-1])[0].rows or 0) if matches else 0
    if job.spec.has_trainer and last_rows <= (net.rows or 0) < last_rows * (1 + _MIN_GROWTH):
        return False
    other_seconds = sum(it.device_seconds for it in (snapshot, *children.of("gate")))
    if not can_afford(matches, other_seconds, job.spec.rate.share):
        return False
    config = child_config(job.spec, job.spec.rate)
    if not (opponents := _opponents(store, job, net, matches, config.evaluator.wants_fp16)):
        return False
    assert config.match is not None
    own, anchor = (_bot_net(net), *opponents), job.spec.rate.anchor
    if anchor and (
        anchor.sha256 in (it.sha256 for it in own) or withdrawal_of(store, anchor.sha256, config.evaluator.wants_fp16)
    ):
        anchor = None
    nets = (*own, anchor) if anchor else own
    pairs = [pair for bot in range(1, len(nets)) for pair in ((0, bot), (bot, 0))]
    games = max(1, round(config.match.games / len(pairs))) * len(pairs)  # whole rounds
    config = with_bots(config, [bot.name for bot in nets], pairs, games)
    match = MatchSpec(nets=nets, purpose="rating", parent=job.id, has_anchor=anchor is not None)
    spec = child_spec(job, matches, config, match)
    if is_new := children.submit(spec):
        log.info("%s rates the net %s against %s", spec.name, net.name, ", ".join(bot.name for bot in nets[1:]))
    return is_new


def _opponents(
    store: Store, job: Job, net: NetRef, matches: Sequence[JobSnapshot], use_fp16: bool | None
) -> list[BotNet]:
    def is_playable(net: BotNet) -> bool:
        return not withdrawal_of(store, net.sha256, use_fp16)

    played = [_own_nets(it) for it in matches if it.job.state == "finished"]
    rated = [played[0][-1], *(nets[0] for nets in played)] if played else []
    if chosen := [rated[-back] for back in OPPONENTS_BACK if back <= len(rated) and is_playable(rated[-back])]:
        return chosen
    earlier = map(_bot_net, reversed(list(earlier_nets(store, job.id, net))))
    first = next(filter(is_playable, [*reversed(rated), *earlier]), None)
    return [first] if first else []


def can_afford(matches: Sequence[JobSnapshot], other_seconds: float, share: float) -> bool:
    """Return whether one more match, costing as much as the last, keeps rating within its share of GPU time.

    The first match's cost is unknown, and counts as 0.
    """
    last_cost = next((it.progress.device_seconds for it in reversed(matches) if it.job.state == "finished"), 0.0)
    seconds = sum(it.progress.device_seconds for it in matches) + last_cost
    return seconds <= share * (seconds + other_seconds)


def _own_nets(match: JobSnapshot) -> tuple[BotNet, ...]:
    assert match.job.spec.match is not None
    return match.job.spec.match.own_nets


def _bot_net(net: NetRef) -> BotNet:
    return BotNet(name=net.name, sha256=net.sha256, rows=net.rows, device_seconds=net.device_seconds)
