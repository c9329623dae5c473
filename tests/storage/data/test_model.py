"""Random mixes of play, backups, retractions, prunings and syncs, with kills, against a simple model."""

import json
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import katafleet
from katafleet.common import clock
from katafleet.storage import keys, open_store
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.data.index import DataIndex
from katafleet.storage.data.retracting import settle
from katafleet.storage.documents import sha256_of
from katafleet.storage.mirror.manifest import read_bundles
from katafleet.storage.mirror.mirror import open_mirror
from tests.fake_clock import FakeClock
from tests.storage.data.lab import ROWS_PER_GAME, Killed, Lab, files_in, games_in, records_in
from tests.support import IN_CI


@dataclass
class Game:
    nodes: set
    retracted: bool = False
    pruned: bool = False


class World:
    """The real store and mirror, and what they should hold."""

    def __init__(self, root, patch):
        self.root, self.lab = Path(root), Lab(f"{root}/store")
        self.games, self.backup, self.writes_left = {}, None, None
        self.running, self.folders = ExitStack(), 0
        self.new_mirror()
        for name in ("put", "put_if_absent", "move", "delete"):
            patch.setattr(LocalStore, name, self.mortal(getattr(LocalStore, name)))

    def mortal(self, write):
        def call(*arguments, **options):
            if self.writes_left is not None:
                self.writes_left -= 1
                if self.writes_left < 0:
                    raise Killed
            return write(*arguments, **options)

        return call

    @contextmanager
    def killed_after(self, writes):
        self.writes_left = writes
        with suppress(Killed):
            yield
        self.writes_left = None

    def new_mirror(self):
        self.running.close()
        self.folders += 1
        self.folder, self.mirror, self.keep_rows = self.root / f"mirror{self.folders}", None, None
        self.held, self.maybe_held, self.may_refuse, self.full_files = set(), set(), False, {}

    def play(self, node, other):
        for game in self.lab.play(node, begun_by=[self.lab.origin(other)] if other else ()):
            self.games[game] = Game({node, other})

    def change(self, action, node, writes):
        """A command is whole or absent, so the model follows whether its one deciding write was made."""

        def decisions():
            index = DataIndex(self.lab.store)
            return index.retractions.known.number, len(index.prunings)

        before = decisions()
        with self.killed_after(writes), suppress(katafleet.InputError):
            getattr(katafleet, action)(self.lab.url, node=node, **({} if action == "restore" else {"yes": True}))
        for game in self.games.values() if decisions() != before else ():
            if node in game.nodes:
                game.pruned |= action == "prune"
                game.retracted = game.retracted if action == "prune" else action == "retract"
        self.full_files = {}

    def back_up(self):
        self.lab.leave()
        shutil.rmtree(self.root / "backup", ignore_errors=True)
        shutil.copytree(self.root / "store", self.root / "backup")
        self.backup = deepcopy(self.games)

    def put_back(self):
        if self.backup is not None:
            shutil.rmtree(self.root / "store")
            shutil.copytree(self.root / "backup", self.root / "store")
            self.games, self.lab.lanes, self.may_refuse, self.mirror = deepcopy(self.backup), {}, True, None

    def lose_index(self):
        if not (self.maybe_held or self.may_refuse or (self.folder / keys.MIRROR_UNFINISHED).exists()):
            self.running.close()
            self.mirror = None
            (self.folder / keys.MIRROR_INDEX).unlink(missing_ok=True)

    def sync(self, restarts, join_rows, keep_rows, writes):
        if restarts or self.mirror is None:
            self.running.close()
            self.mirror = self.running.enter_context(open_mirror(open_store(self.lab.url), self.folder))
            self.keep_rows = keep_rows or self.keep_rows
            self.mirror.arrange(join_rows, self.keep_rows)
        report, mirror, self.mirror = None, self.mirror, None
        try:
            with self.killed_after(writes):
                report = mirror.update()
        except katafleet.InputError as error:
            assert self.may_refuse and "older state" in str(error)
            self.writes_left = None
            return self.new_mirror()
        found, wanted = games_in(self.folder), {it for it, game in self.games.items() if not game.retracted}
        fetchable = {it for it in wanted if not self.games[it].pruned}
        assert len(set(found)) == len(found) and len(set(records := records_in(self.folder))) == len(records)
        if report is None:
            self.maybe_held |= self.held | fetchable
            self.held &= wanted
            return None
        assert (report.problems, records, report.rows) == ([], found, ROWS_PER_GAME * len(found))
        assert report.rows + report.dropped_rows == ROWS_PER_GAME * len(wanted)
        assert set(found) <= (self.held | self.maybe_held | fetchable) & wanted
        if self.keep_rows is None:
            assert set(found) >= (self.held & wanted) | fetchable
            assert self.full_files.items() <= files_in(self.folder).items()
        else:
            assert report.rows >= min(self.keep_rows, ROWS_PER_GAME * len(fetchable))
            assert not fetchable or max(found) >= max(fetchable)
        self.check_manifest(report)
        self.mirror, self.held, self.maybe_held = mirror, set(found), set()
        return None

    def check_manifest(self, report):
        bundles = list(read_bundles(LocalStore(self.folder)))
        listed = {self.folder / file.key: file.sha256 for bundle in bundles for file in bundle.files}
        paths = (path for suffix in ("npz", "sgfs", "cfg") for path in self.folder.rglob(f"*.{suffix}"))
        assert listed == {path: sha256_of(path.read_bytes()) for path in paths}
        assert json.loads((self.folder / keys.MANIFEST).read_text())["rows"] == report.rows
        full = {self.folder / bundle.rows.key for bundle in bundles if bundle.is_full}
        self.full_files = {path: games for path, games in files_in(self.folder).items() if path in full}

    def check_store(self):
        self.lab.leave()
        settle(self.lab.store)
        kept = [it for it, game in self.games.items() if not game.retracted]
        assert (self.lab.info().games, self.lab.info().rows) == (len(kept), ROWS_PER_GAME * len(kept))
        katafleet.prune(self.lab.url, node="nobody", yes=True)  # which completes any that was killed
        assert games_in(self.lab.url) == records_in(self.lab.url) == [it for it in kept if not self.games[it].pruned]


nodes, kills = st.sampled_from("abc"), st.none() | st.integers(0, 12)
play = st.tuples(st.just("play"), nodes, st.none() | nodes)
sync = st.tuples(
    st.just("sync"), st.booleans(), st.sampled_from([None, 15, 40]), st.sampled_from([None] * 5 + [10, 30]), kills
)
change = st.tuples(st.just("change"), st.sampled_from(["retract", "restore", "prune"]), nodes, kills)
others = st.tuples(st.sampled_from(["back_up", "put_back", "lose_index"]))


@settings(max_examples=60 if IN_CI else 12)
@given(st.lists(st.tuples(play, play | sync | others, sync | change), min_size=3, max_size=7))
def test_a_mirror_and_the_totals_always_equal_the_model(rounds):
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch, clock.use(FakeClock()):
        patch.setattr("os.fsync", lambda _: None)
        world = World(root, patch)
        with world.running:
            for name, *arguments in (step for steps in rounds for step in steps):
                clock.sleep(1)
                getattr(world, name)(*arguments)
            for _ in range(2):  # the first may be refused
                world.sync(True, None, None, None)
            world.check_store()
