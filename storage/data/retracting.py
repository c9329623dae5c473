"""Carries out retractions: moves their files under `_fleet/` or back, and counts them for the jobs' totals."""

from collections.abc import Iterator, Sequence
from functools import partial

from katafleet.storage import keys
from katafleet.storage.base import MAX_ATTEMPTS, Store
from katafleet.storage.data.index import DataIndex
from katafleet.storage.data.shards import Shard
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.progress import LaneHead, last_commit_numbers
from katafleet.storage.lanes.recovery import succeed
from katafleet.storage.lanes.retractions import Retracted, Rule
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.records.origins import net_tag


def settle(store: Store) -> None:
    """Carries each rule out for the commits so far. Any process may do so at any time, and be killed meanwhile.

    A rule stays unsettled while a worker does not know of it yet, since it applies to that worker's next commit.
    """
    index = DataIndex(store)
    for place, rule in enumerate(rules := index.retractions.known.rules):
        if rule.is_settled:
            continue
        done_up_to, totals, is_settled = dict(rule.done_up_to), dict(rule.totals), True
        for job in index.selfplay_jobs(rule.selection):
            lasts = last_commit_numbers(store, job.id)
            knows = prefetched(partial(_knows_of, index, rule, job), lasts.items(), SMALL_REQUESTS_AT_ONCE)
            is_settled &= all([it for _, it in knows])  # noqa: C419 (every lane must be visited)
            done = done_up_to.get(job.id, {})
            commits = index.select_in(job, rule.selection, lasts, done)
            shards = (shard for found in commits for shard in found.shards if shard.falls_under(rule))
            for shard, _ in prefetched(partial(_move, index), shards, SMALL_REQUESTS_AT_ONCE):
                if shard.is_retracted_by(rules[:place]) == rule.restores:
                    totals[job.id] = totals.get(job.id, Retracted()).plus(_amount(shard, -1 if rule.restores else 1))
            done_up_to[job.id] = done | {lane: max(last, done.get(lane, 0)) for lane, last in lasts.items()}
        advanced = rule.replace(done_up_to={} if is_settled else done_up_to, totals=totals, is_settled=is_settled)
        if advanced != rule:
            index.retractions.advance(rule, advanced)


def unmoved_keys(index: DataIndex) -> Iterator[str]:
    """Yields the keys of the retracted files that may not have been moved yet."""
    for rule in (it for it in index.retractions.known.rules if not (it.is_settled or it.restores)):
        for found in index.select(rule.selection):
            yield from (file.key for shard in found.shards if index.is_retracted(shard) for file in shard.files)


def _knows_of(index: DataIndex, rule: Rule, job: Job, place: tuple[int, int]) -> bool:
    """True if the rule can apply to no later commit than the one at this lane and number.

    A worker that seems dead is fenced, so that it cannot hold the rule up.
    """
    try:
        last = index.commits.read(job.id, *place) if place[1] else None
    except DamagedObject:
        return True  # nobody can continue such a lane
    if last is None or last.holder is None or last.retractions_seen >= rule.number:
        return True
    return not LaneHead.of(last).is_held() and succeed(index.store, job, last, None) is not None


def _amount(shard: Shard, sign: int) -> Retracted:
    rows, last = sign * shard.row_count, shard.origins[-1]
    return Retracted(games=sign * shard.games, rows=rows, net_rows={net_tag(last.net, last.net_sha256): rows})


def _move(index: DataIndex, shard: Shard) -> None:
    """Puts a shard's files where the latest rules want them. No row is ever in the training data without its game."""
    if index.is_pruned(shard):
        return
    store = index.store
    if shard.is_retracted_by(index.retractions.read().rules):
        for file in reversed(shard.files):  # a staged file may be published at any moment
            _gather(store, (shard.staged_key(file), file.key), keys.retracted(file.key), shard.time)
        return
    for file in shard.files:
        if store.get_start(key := keys.retracted(file.key), 1) == b"":  # how format 1 retracted a lost file
            store.delete(key)
        else:
            _gather(store, [key], file.key, shard.time)


def _gather(store: Store, sources: Sequence[str], target: str, modified: float) -> None:
    """Moves whichever of `sources` exist to `target`."""
    for _ in range(MAX_ATTEMPTS):
        if any([store.move(source, target, modified) for source in sources]):  # noqa: C419 (each must be moved)
            return
