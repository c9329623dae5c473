"""Keeps a mirror's files as its database says that they should be, and writes its manifest."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from pathlib import PurePosixPath

from katafleet import __version__
from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.data.index import DataIndex
from katafleet.storage.mirror.bundles import Built, Plan, build, is_in_place, removal
from katafleet.storage.mirror.catalog import Catalog, Swap, run_of
from katafleet.storage.mirror.following import oldest_time_kept
from katafleet.storage.mirror.manifest import Bundle, Manifest, MirroredJob, MirroredNet
from katafleet.storage.mirror.report import RETRIES_PER_PASS, MirrorReport
from katafleet.storage.prefetch import REQUESTS_AT_ONCE, prefetched

KEEP_SLACK = 0.1
"""Old files are dropped only once there is this share more than `--keep-rows`, since each drop may end a shuffle."""
CHECKS_PER_PASS = 200
_JOINED_AT_ONCE = 2


class Upkeep:
    """Does the writing for one pass of `sync`."""

    def __init__(self, catalog: Catalog, index: DataIndex, folder: LocalStore, report: MirrorReport) -> None:
        self._catalog, self._index, self._folder, self._report = catalog, index, folder, report

    def remove_retracted(self) -> None:
        bundles = self._catalog.bundles("where run is not null")
        self._carry_out(Plan.again(it) for it in bundles if any(map(self._index.is_retracted, it.shards)))

    def repair_all(self) -> None:
        """Restores every file that is missing or changed, except the configs and match records of dropped rows."""
        oldest = (
            self._catalog.value("select min(time) from bundles where rows") if self._catalog.state.dropped_rows else 0
        )
        self._repair("where time >= ?", oldest or 0)
        self._carry_out(map(Plan.again, self._catalog.bundles("where tries is not null")))

    def repair_some(self, after: str) -> str:
        """Checks the next few bundles by name, and retries a few that lack files. Returns where to go on next time."""
        catalog, clause = self._catalog, "where name > ? order by name limit ?"
        names = catalog.query(f"select name from bundles {clause}", after, CHECKS_PER_PASS).fetchall()
        self._repair(clause, after, CHECKS_PER_PASS)
        catalog.query("update bundles set tries = tries - 1 where tries is not null")  # a retry resets it to 0
        lacking = catalog.bundles("where tries is not null order by tries limit ?", RETRIES_PER_PASS)
        self._carry_out(map(Plan.again, filter(self._can_be_completed, lacking)))
        return str(names[-1][0]) if len(names) == CHECKS_PER_PASS else ""

    def _can_be_completed(self, bundle: Bundle) -> bool:
        """True if the store now has one of the files that a bundle lacks. Building it again reads all that it holds."""
        self._catalog.query("update bundles set tries = 0 where name = ?", bundle.name)
        held = {part.key for part in (*bundle.parts_of("records"), *bundle.parts_of("rows"))}
        lacking = [(shard, file) for shard in bundle.shards for file in shard.files if file.key not in held]
        return any(self._index.store.exists(file.key) for _, file in lacking[:RETRIES_PER_PASS])

    def _repair(self, clause: str, *parameters: object) -> None:
        def is_right(bundle: Bundle) -> bool:
            is_named = all(keys.in_mirror(file.key) == file.key for file in bundle.files)
            return is_named and is_in_place(self._folder, bundle)

        self._carry_out(Plan.again(it) for it in self._catalog.bundles(clause, *parameters) if not is_right(it))

    def merge(self) -> None:
        """Joins the files that are too small, once `--join` is first given."""
        bundles = self._catalog.bundles("where is_open order by run, time, name")
        runs = groupby(bundles, lambda bundle: run_of(bundle.shards[0]))
        self._carry_out(plan for _, run in runs for plan in self._joined(map(Plan.again, run)))
        self._catalog.change(must_merge=False)

    def place_waiting(self) -> None:
        """Fetches the waiting shards. Each joins its run's newest bundle, so a late one moves no other."""

        def plans() -> Iterator[Plan]:
            for run, waiting in groupby(self._catalog.waiting(), lambda it: run_of(it[1])):
                singles = (Plan(self._catalog.free_name(shard), time, new=[shard]) for time, shard in waiting)
                if run and self._catalog.state.join_rows:
                    newest = self._catalog.open_bundle(run)
                    yield from self._joined(chain([Plan.again(newest)] if newest else [], singles))
                else:
                    yield from singles

        self._carry_out(plans())

    def _joined(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        """Joins consecutive plans until each has `join_rows`, and marks those as full."""
        group: list[Plan] = []
        rows = 0

        def together(*, is_full: bool) -> Plan:
            old, new = [it for plan in group for it in plan.old], [it for plan in group for it in plan.new]
            return Plan(group[0].name, max(plan.time for plan in group), old, new, is_full)

        for plan in plans:
            group.append(plan)
            if (rows := rows + plan.row_count) >= (self._catalog.state.join_rows or 0):
                yield together(is_full=True)
                group, rows = [], 0
        if group:
            yield together(is_full=False)

    def drop_old(self, *, at_once: bool) -> None:
        """Drops the files beyond `--keep-rows`. Only rows that the mirror really holds count as newer."""
        state = self._catalog.state
        if state.keep_rows is None or state.rows <= state.keep_rows * (1 if at_once else 1 + KEEP_SLACK):
            return
        newest_first = self._catalog.query("select time, rows from bundles order by time desc")
        oldest = oldest_time_kept(newest_first, state.keep_rows)
        old = self._catalog.bundles("where time < ? and run is not null order by time", oldest)
        self._catalog.swap_all(map(removal, old))

    def _carry_out(self, plans: Iterable[Plan]) -> None:
        at_once = _JOINED_AT_ONCE if self._catalog.state.join_rows else REQUESTS_AT_ONCE
        results = prefetched(partial(build, self._index, self._folder), plans, at_once)
        self._catalog.swap_all(self._noted(built) for _, built in results)

    def _noted(self, built: Built) -> Swap:
        report = self._report
        report.new_games += sum(file.games for file in built.fetched)
        report.new_rows += sum(file.rows for file in built.fetched)
        report.new_files += any(file.rows for file in built.fetched)
        report.add_problems(list(built.problems.values()))
        return built.swap

    def write_manifest(self, *, whole: bool) -> None:
        """Writes the pages that have changed, or with `whole` those that differ, and then the totals."""
        catalog, folder, state = self._catalog, self._folder, self._catalog.state
        if whole:
            catalog.query("insert or ignore into stale_pages select distinct page from bundles")
            for entry in folder.list(keys.MANIFEST_PAGES):
                if (stem := PurePosixPath(entry.key).stem).isdigit():
                    catalog.query("insert or ignore into stale_pages values (?)", int(stem))
        for (page,) in catalog.query("select page from stale_pages").fetchall():
            lines = catalog.query("select document from bundles where page = ? order by time, name", page)
            self._put(keys.manifest_page(page), "".join(f"{line}\n" for (line,) in lines))
            for (name,) in catalog.query(
                "select name from bundles where page = ? and name like '%.cfg'", page
            ).fetchall():
                self._note_config(name)
        jobs = catalog.query("select id, uid, name, seed from jobs order by id")
        nets = catalog.query("select name, sha256 from nets where bundles order by rowid")
        manifest = Manifest(
            katafleet=__version__,
            **state.model_dump(include=Manifest.model_fields.keys() & type(state).model_fields.keys()),
            jobs=tuple(
                MirroredJob(id=id_, uid=uid, name=name, seed=seed and int(seed)) for id_, uid, name, seed in jobs
            ),
            nets=tuple(MirroredNet(name=name, sha256=sha256) for name, sha256 in nets),
            configs=dict(catalog.query("select name, text from configs order by rowid")),
        )
        self._put(keys.DROPPED_ROWS, f"{state.dropped_rows}\n")
        self._put(keys.MANIFEST, manifest.model_dump_json(indent=1) + "\n")
        catalog.query("delete from stale_pages")
        catalog.save()
        folder.delete(keys.MIRROR_UNFINISHED)

    def _note_config(self, key: str) -> None:
        name = PurePosixPath(key).stem.rpartition("-")[2]
        if not self._catalog.value("select 1 from configs where name = ?", name) and (data := self._folder.get(key)):
            self._catalog.query("insert into configs values (?, ?)", name, data.decode(errors="replace"))

    def _put(self, key: str, text: str) -> None:
        if not text:
            self._folder.delete(key)
        elif self._folder.get(key) != text.encode():
            self._folder.put(key, text.encode())
