"""Reads a store's new commits into a mirror's database, after checking that they continue what the mirror has read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.data.index import CLOCK_SKEW_SECONDS, DataIndex, Found, Unread
from katafleet.storage.errors import DamagedObject, StoreWentBack
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.lanes.lane import CLOCK_TOLERANCE_SECONDS
from katafleet.storage.lanes.progress import last_commit_numbers
from katafleet.storage.mirror.catalog import Catalog
from katafleet.storage.mirror.report import RETRIES_PER_PASS, MirrorReport
from katafleet.storage.records.job import Job

_COMMITS_PER_SAVE = 2000
_YEAR = 365 * 86_400
"""Commits from the future are dated back by this much, which ranks them last and keeps their own order."""
_TICK = 0.001
"""The seconds between the times given to commits that are dated too early, so that they keep their order."""


class Follower:
    """Does the reading for one pass of `sync`. The first pass also repeats what earlier passes have checked."""

    def __init__(
        self,
        catalog: Catalog,
        index: DataIndex,
        reader: JobReader,
        folder: str,
        report: MirrorReport,
        *,
        is_first: bool,
    ) -> None:
        self._catalog, self._index, self._reader, self._folder = catalog, index, reader, folder
        self._report, self._is_first = report, is_first
        self._store, self._query = index.store, catalog.query
        self._last_job = catalog.value("select max(id) from jobs") or 0
        self._floor = self._newest = catalog.state.newest
        self._commits = 0
        self._lasts: dict[int, dict[int, int]] = {}
        self._closed: set[int] = set()

    def check_history(self, jobs: Sequence[Job], followed: Sequence[Job]) -> list[Job]:
        """Raises `InputError` unless the store still has what the mirror has read. Returns the jobs to be read."""
        by_id, problems = {job.id: job for job in jobs}, self._index.jobs.problems
        known = self._query("select id, uid, name, ended, is_due from jobs").fetchall()
        uids = {job.id: job.uid for job in jobs}
        # A job whose record is damaged has no known uid.
        lost = [name for job_id, uid, name, *_ in known if uid not in ("", uids.get(job_id)) and job_id not in problems]
        if lost and len(lost) == len(known):
            raise InputError(
                f"{self._folder} is a mirror of {self._catalog.state.store or 'another store'}, and the store at "
                f"{self._store.url} has none of its jobs. Give each store a folder of its own"
            )
        if lost:
            raise self._older_state(f"no longer has {lost[0]}")
        settled = {job_id: ended for job_id, _, _, ended, _ in known if ended is not None}
        for job_id, ended in settled.items():
            if job_id not in problems and ended != by_id[job_id].changed:
                raise self._older_state(f"no longer has the end of {by_id[job_id].name}")
        rules = [(rule.number, rule.time) for rule in self._index.retractions.known.rules]
        if (rule := self._catalog.state.last_rule) and rule[0] and rule not in rules:
            raise self._older_state("no longer has a retraction")
        wanted = {job.id for job in followed}
        due = wanted | {job_id for job_id, *_, is_due in known if is_due}
        unread = [job for job in jobs if job.id in due and job.id not in settled]
        for job in unread:
            self._check_lanes(job, is_followed=job.id in wanted)
        return unread

    def _check_lanes(self, job: Job, *, is_followed: bool) -> None:
        if is_followed and job.is_over and (job.id in self._index.jobs.ended or self._reader.snapshot(job).is_closed):
            self._closed.add(job.id)
        # A marker lags only until its lane's next holder comes, and a job that is over may never have one.
        trust_markers = not (job.is_over or job.id in self._index.jobs.problems)
        lasts = last_commit_numbers(self._store, job.id, trust_markers=trust_markers)
        rows = self._query("select lane, furthest, time from lanes where job = ? and furthest", job.id).fetchall()
        furthest, times = ({row[0]: row[column] for row in rows} for column in (1, 2))
        places = [it for it in furthest.items() if self._is_first or lasts.get(it[0]) != it[1]]
        for (lane, number), found in zip(places, self._index.read(job, places), strict=True):
            # A commit that cannot be read is only damaged, if its lane still reaches that far.
            is_lost = isinstance(found, Unread) and lasts.get(lane, 0) < number
            is_replaced = isinstance(found, Found) and found.commit.time != times[lane]
            if is_lost or is_replaced:
                raise self._older_state(f"no longer has {keys.commit(job.id, lane, number)} as it was")
        self._lasts[job.id] = lasts if is_followed else furthest

    def _older_state(self, symptom: str) -> StoreWentBack:
        return StoreWentBack(
            f"{self._store.url} was put back to an older state, or is a copy that went another way: it {symptom}. "
            f"Its games could now be in {self._folder} twice, so sync into a new folder. This one is left as it is"
        )

    def read(self, jobs: Sequence[Job], all_jobs: Sequence[Job]) -> None:
        """Adds the shards of the jobs' new commits to those that wait."""
        self._retry_gaps({job.id: job for job in all_jobs})
        for job in self._of_one_board_len(jobs):
            sql = "insert or ignore into jobs (id, uid, name) values (?, ?, ?)"
            is_new = self._query(sql, job.id, job.uid if job.revision else "", job.name).rowcount
            self._read_job(job, self._lasts[job.id], is_recent=not is_new or job.id > self._last_job)
        self._drop_old_waiting()
        self._catalog.change(newest=self._newest, store=self._store.url)

    def _of_one_board_len(self, jobs: Sequence[Job]) -> list[Job]:
        """Returns the jobs whose rows fit the mirror's. KataGo's shuffler crashes on rows of two sizes."""
        lens = {job.id: length for job in jobs if (length := self._board_len_of(job))}
        others = [job for job in jobs if job.id in lens]
        if (own := self._catalog.state.data_board_len) is None and others:
            first = others[0]
            if other := next((job for job in others if lens[job.id] != lens[first.id]), None):
                raise InputError(
                    f"{first.name} has dataBoardLen = {lens[first.id]} and {other.name} has {lens[other.id]}, and "
                    "KataGo's shuffler cannot mix them: give each a folder of its own, with --job"
                )
            self._catalog.change(data_board_len=(own := lens[first.id]))
        refused = [job for job in others if lens[job.id] != own]
        self._report.add_problems(
            [
                f"{job.name} has dataBoardLen = {lens[job.id]}, and {self._folder} holds rows of {own}, so it is left "
                "out. Give it a folder of its own, and name the job of each folder with --job"
                for job in refused
            ]
        )
        return [job for job in jobs if job not in refused]

    def _board_len_of(self, job: Job) -> int | None:
        """Returns the `dataBoardLen` of a selfplay job that is new to the mirror, unless it has ended with no rows."""
        is_known = self._catalog.value("select 1 from jobs where id = ? and not is_due", job.id)
        ended = self._index.jobs.ended.get(job.id)
        if (
            is_known
            or job.spec.match
            or (job.id in self._closed and not (ended or self._reader.snapshot(job)).progress.rows)
        ):
            return None
        with suppress(InputError, DamagedObject):
            text = job.spec.config_text or self._index.jobs.get(job.id).spec.config_text
            return config_of(text).output.data_board_len
        return None

    def _read_job(self, job: Job, lasts: Mapping[int, int], *, is_recent: bool) -> None:
        rows = self._query("select lane, read, furthest from lanes where job = ?", job.id).fetchall()
        read, furthest = ({row[0]: row[column] for row in rows} for column in (1, 2))
        places = ((lane, number + 1) for lane, last in lasts.items() for number in range(read.get(lane, 0), last))
        for found in self._index.read(job, places):
            if isinstance(found, Unread):
                lane, number = found.lane, found.number
                self._report.add_problems([found.problem])
                self._query("insert or ignore into gaps (job, lane, number) values (?, ?, ?)", job.id, lane, number)
            else:
                lane, number = found.commit.lane, found.commit.number
                self._take(found, is_recent=is_recent and number > furthest.get(lane, 0))
            self._query(
                "insert into lanes (job, lane, read) values (?, ?, ?) on conflict do update set read = excluded.read",
                *(job.id, lane, number),
            )
            if isinstance(found, Found) and number > furthest.get(lane, 0):
                sql = "update lanes set furthest = ?, time = ? where job = ? and lane = ?"
                self._query(sql, number, found.commit.time, job.id, lane)
            self._commits += 1
            if self._commits % _COMMITS_PER_SAVE == 0:
                self._drop_old_waiting()
                self._catalog.save()
        is_whole = job.id in self._closed and self._has_all_games(job)
        self._query(
            "update jobs set name = ?, seed = ?, ended = ?, is_due = 0 where id = ?",
            *(job.name, None if job.spec.seed is None else str(job.seed), job.changed if is_whole else None, job.id),
        )

    def _has_all_games(self, job: Job) -> bool:
        """True if an ended job's commits hold the games that its record implies. If not, a log has been lost."""
        wanted = ended.progress.games if (ended := self._index.jobs.ended.get(job.id)) else job.min_games
        games = self._catalog.value("select games_read from jobs where id = ?", job.id)
        if games < wanted and not self._catalog.value("select 1 from gaps where job = ?", job.id):
            self._report.add_problems(
                [
                    f"{job.name} ended with {wanted:,} games, and its commits hold {games:,}: "
                    f"restore {self._store.url}/{keys.commits(job.id)} from a backup"
                ]
            )
        return bool(games >= wanted)

    def _retry_gaps(self, jobs: Mapping[int, Job]) -> None:
        """Reads the commits again that could not be read before: all in the first pass, and then a few in turn."""
        limit = -1 if self._is_first else RETRIES_PER_PASS
        for job_id, lane, number in self._query(
            "select job, lane, number from gaps order by tries limit ?", limit
        ).fetchall():
            (found,) = self._index.read(jobs[job_id], [(lane, number)])
            if isinstance(found, Unread):
                self._report.add_problems([found.problem])
                self._query(
                    "update gaps set tries = tries + 1 where (job, lane, number) = (?, ?, ?)", job_id, lane, number
                )
            else:
                self._take(found, is_recent=False)
                self._query("delete from gaps where (job, lane, number) = (?, ?, ?)", job_id, lane, number)

    def _take(self, found: Found, *, is_recent: bool) -> None:
        catalog, index = self._catalog, self._index
        self._query(
            "update jobs set games_read = games_read + ? where id = ?", len(found.commit.finished), found.job.id
        )
        for shard in (it for it in found.shards if not catalog.knows(it)):
            if catalog.state.is_adopting or not (index.is_retracted(shard) or index.is_pruned(shard)):
                time = shard.time if catalog.state.is_adopting else self._rank(shard.time, is_recent=is_recent)
                self._newest = max(self._newest, time) if shard.rows else self._newest
                catalog.add_waiting(shard, time)
            elif not index.is_retracted(shard):
                catalog.change(dropped_rows=catalog.state.dropped_rows + shard.row_count)

    def _rank(self, time: float, *, is_recent: bool) -> float:
        """Returns the time that the mirror gives to a commit's files, so that no wrong clock keeps new rows out.

        A commit from the future ranks below the others. One that has come since the last pass ranks above all that
        were there, unless it is merely a moment late.
        """
        if time > clock.now() + CLOCK_SKEW_SECONDS:
            time = max(0.0, time - _YEAR)
        if is_recent and time < self._catalog.state.newest - CLOCK_TOLERANCE_SECONDS:
            time = self._floor = self._floor + _TICK
        return time

    def forget_unwanted(self) -> None:
        """Forgets the waiting shards that were read only so that the folder's files could be recognized."""
        catalog = self._catalog
        for _, shard in catalog.waiting():
            if (is_retracted := self._index.is_retracted(shard)) or self._index.is_pruned(shard):
                self._query("delete from waiting where key = ?", shard.records.key)
                catalog.change(dropped_rows=catalog.state.dropped_rows + (0 if is_retracted else shard.row_count))
        self._drop_old_waiting()

    def _drop_old_waiting(self) -> None:
        """Forgets the waiting shards that are too old for `--keep-rows`, so that they are never fetched."""
        catalog = self._catalog
        if catalog.state.is_adopting or not catalog.value("select 1 from waiting"):
            return
        newest_first = "select time, rows from waiting union all select time, rows from bundles order by 1 desc"
        if (oldest := oldest_time_kept(self._query(newest_first), catalog.state.keep_rows)) is not None:
            rows = catalog.value("select total(rows) from waiting where time < ?", oldest)
            self._query("delete from waiting where time < ? and run != ''", oldest)
            catalog.change(dropped_rows=catalog.state.dropped_rows + int(rows))


def oldest_time_kept(newest_first: Iterable[tuple[float, int]], keep_rows: int | None) -> float | None:
    """Returns the time at which the newest files add up to `keep_rows`, or None if all are kept."""
    if keep_rows is not None:
        for time, rows in newest_first:
            if (keep_rows := keep_rows - rows) <= 0:
                return time
    return None
