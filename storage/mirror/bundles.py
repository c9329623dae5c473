"""Builds a mirror's files. Every change to them is a `Plan`: which bundles to replace, and by which shards."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.data.index import DataIndex
from katafleet.storage.data.shards import Shard
from katafleet.storage.documents import sha256_of
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.commits import DataFile
from katafleet.storage.mirror.catalog import Move, Swap
from katafleet.storage.mirror.joining import Piece, joined, length_of
from katafleet.storage.mirror.manifest import KINDS, Bundle, Kind, MirrorFile, part_of
from katafleet.storage.prefetch import prefetched

_TIME_TOLERANCE = 2.0
"""The coarsest resolution of modification times that a disk may have, in seconds."""


class Plan(NamedTuple):
    """A bundle to build from the shards of old bundles, followed by new ones. Retracted shards are left out."""

    name: str
    time: float
    old: Sequence[Bundle] = ()
    new: Sequence[Shard] = ()
    is_full: bool = False

    @classmethod
    def again(cls, bundle: Bundle) -> "Plan":
        return cls(keys.in_mirror(bundle.name), bundle.time, [bundle], is_full=bundle.is_full)

    @property
    def row_count(self) -> int:
        return sum(shard.row_count for shard in self.shards)

    @property
    def shards(self) -> list[Shard]:
        return [*(shard for bundle in self.old for shard in bundle.shards), *self.new]


@dataclass
class Built:
    """A plan whose files are staged."""

    swap: Swap = Swap((), None, ())  # noqa: RUF009 (it is immutable)
    fetched: list[DataFile] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """A message for each file that could not be had, by its key."""


def is_in_place(folder: LocalStore, bundle: Bundle) -> bool:
    """True if a bundle's files are in the mirror as they were written, judging by their sizes and times."""
    with suppress(OSError):
        found = [(file, (folder.root / file.key).stat()) for file in bundle.files]
        return all(it.st_size == file.size and abs(it.st_mtime - bundle.time) <= _TIME_TOLERANCE for file, it in found)
    return False


def removal(bundle: Bundle) -> Swap:
    """Returns the swap that drops a bundle for its age."""
    rows = sum(shard.row_count for shard in bundle.shards)
    return Swap([bundle], None, [Move(file.key) for file in reversed(bundle.files)], dropped_rows=rows)


def build(index: DataIndex, folder: LocalStore, plan: Plan) -> Built:
    """Stages a plan's files. What the mirror holds is cut from its own files, since the store may no longer have it."""
    built, shards = Built(), [shard for shard in plan.shards if not index.is_retracted(shard)]
    pieces, damaged = _held_pieces(folder, plan.old)
    lacking = [(shard, file) for shard in shards for file in shard.files if file.key not in pieces]
    pruned: set[str] = set()
    for (_, file), data in prefetched(lambda it: _fetch(index, *it), lacking):
        if isinstance(data, bytes):
            pieces[file.key] = Piece(data, 0, length_of(file), length_of(file))
            built.fetched.append(file)
        elif data is None:
            pruned.add(file.key)
        else:
            built.problems[file.key] = data
    # A shard leaves with its rows, or with its records if it has none.
    gone = [shard for shard in shards if shard.files[-1].key in pruned]
    shards = [shard for shard in shards if shard.files[-1].key not in pruned]
    bundle = Bundle(name=plan.name, time=plan.time, is_full=plan.is_full, shards=tuple(shards))

    set_aside: list[Move] = []
    for old, kind in damaged:
        if (lost := old.file_of(kind)) and any(part.key not in pieces for part in old.parts_of(kind)):
            problem = f"{lost.key} is missing or damaged in {folder.url}, and cannot be fetched whole again"
            if folder.exists(lost.key):
                set_aside.append(Move(lost.key, f"{keys.MIRROR_DAMAGED}{lost.key}.{secrets.token_hex(4)}", old.time))
                problem += f". What is left of it is in {keys.MIRROR_DAMAGED}"
            built.problems[lost.key] = problem
    is_sound = not damaged and all(old.time == plan.time and is_in_place(folder, old) for old in plan.old)
    unchanged = [file for old in plan.old for file in old.files] if is_sound else []
    files: dict[str, MirrorFile] = {}
    arrivals = []
    for kind in KINDS:
        if made := _make_file(bundle, kind, pieces):
            files[kind], data = made
            if files[kind] not in unchanged:
                folder.put(staged := keys.MIRROR_STAGED + secrets.token_hex(12), data)
                arrivals.append(Move(staged, files[kind].key, plan.time))
    kept = {file.key for file in files.values()}
    deletions = [Move(file.key) for old in plan.old for file in reversed(old.files) if file.key not in kept]
    new = bundle.replace(**files) if shards else None
    built.swap = Swap(plan.old, new, set_aside + deletions + arrivals, plan.new, sum(it.row_count for it in gone))
    return built


def _held_pieces(folder: LocalStore, bundles: Sequence[Bundle]) -> tuple[dict[str, Piece], list[tuple[Bundle, Kind]]]:
    """Returns the committed files that the bundles hold, by key, and the bundles' files that are missing or damaged."""
    pieces, damaged = {}, []
    for bundle in bundles:
        for kind in KINDS:
            if (file := bundle.file_of(kind)) is None:
                continue
            if (data := folder.get_expected(file.key, file.size)) is None or sha256_of(data) != file.sha256:
                damaged.append((bundle, kind))
                continue
            start = 0
            for part in bundle.parts_of(kind):
                pieces[part.key] = Piece(data, start, start := start + length_of(part), file.rows or file.size)
    return pieces, damaged


def _fetch(index: DataIndex, shard: Shard, file: DataFile) -> bytes | str | None:
    try:
        return index.fetch(shard, file)
    except DamagedObject as error:
        return str(error)


def _make_file(bundle: Bundle, kind: Kind, pieces: dict[str, Piece]) -> tuple[MirrorFile, bytes] | None:
    parts = {
        at: part for at, shard in enumerate(bundle.shards) if (part := part_of(shard, kind)) and part.key in pieces
    }
    if not parts:
        return None
    data = joined([pieces[part.key] for part in parts.values()], list(parts.values()))
    return described(bundle.key_of(kind), data, parts), data


def described(key: str, data: bytes, parts: dict[int, DataFile]) -> MirrorFile:
    """Returns the manifest's entry for a file. `parts` are the committed files in it, by their shards' places."""
    games, rows = sum(part.games for part in parts.values()), sum(part.rows for part in parts.values())
    return MirrorFile(key=key, sha256=sha256_of(data), size=len(data), games=games, rows=rows, shards=tuple(parts))
