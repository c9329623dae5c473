"""Gathers the game results for `rate`, from a store's match tallies or from SGF files."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.coordinator.matches.specs import net_labels
from katafleet.coordinator.ratings.elo import Pairing, pairings_of
from katafleet.coordinator.ratings.names import WrittenNames, identify_players
from katafleet.coordinator.ratings.records import MAX_FILE_BYTES, RecordedGame, Unread, read_recorded_games
from katafleet.storage import Entry, JobReader, Jobs, Store, connect, is_fleet_store
from katafleet.storage.prefetch import prefetched

log = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 5


@dataclass
class Results:
    """The totals for each (Black, White) pair of players, and the counts of what was left out, as in `Ratings`."""

    pairings: dict[tuple[str, str], Pairing] = field(default_factory=dict)
    unread_records: int = 0
    unknown_results: int = 0
    games_against_self: int = 0

    def add(self, black: str, white: str, games: float, black_points: float) -> None:
        if black == white:
            self.games_against_self += int(games)
        else:
            so_far = self.pairings.get((black, white), Pairing(black, white, 0, 0))
            self.pairings[black, white] = Pairing(
                black, white, so_far.games + games, so_far.black_points + black_points
            )

    def leave_out(self, unread: Unread) -> None:
        self.unread_records += 1
        self.unknown_results += unread.lacks_result
        if self.unread_records <= _PROBLEMS_SHOWN:
            log.warning("left out %s", unread.message)


def gather_results(sources: Sequence[str], job: str | None) -> Results:
    """Add up the games in all the sources, each of them once."""
    results, seen = Results(), set[str]()
    recorded: Counter[tuple[WrittenNames, float]] = Counter()
    places: dict[WrittenNames, str] = {}
    for found in (found for source in sources for found in _read(source, job, seen)):
        if isinstance(found, Unread):
            results.leave_out(found)
        elif isinstance(found, RecordedGame):
            recorded[found.names, found.black_points] += 1
            places.setdefault(found.names, found.place)
        else:
            results.add(*found)
    players = identify_players(places)
    for (names, black_points), games in recorded.items():
        results.add(*players[names], games, games * black_points)
    return results


def _read(source: str, job: str | None, seen: set[str]) -> Iterable[Pairing | RecordedGame | Unread]:
    path = None if "://" in source else user_path(source)
    if path and not path.exists():
        raise InputError(f"{source} does not exist: give a store, or a folder or file of SGF records")
    if path and path.is_file() and not job:
        entry = Entry(path.name, path.stat().st_size, 0)
        return _records(connect(str(path.parent)), [entry], seen)
    store = connect(source)
    is_fleet = is_fleet_store(store)
    if job and not is_fleet:
        raise InputError(f"--job names a job of a katafleet store, and {source} is none: leave it out")
    # The output folder of `match` or `gatekeeper` is a store too, but read its files: it may hold KataGo's own SGFs.
    if is_fleet and (job or not all(it.is_run and it.spec.match for it in Jobs(store).all())):
        return _tallies(store, job) if _is_new(store.url, seen) else ()
    return _records(store, filter(_is_record_file, store.list()), seen)


def _is_new(place: str, seen: set[str]) -> bool:
    """Add a path or URL to `seen`, and return whether it was new. Sources may overlap."""
    place = place if "://" in place else os.path.realpath(place)
    is_new = place not in seen
    seen.add(place)
    return is_new


def _tallies(store: Store, job: str | None) -> Iterator[Pairing | Unread]:
    reader = JobReader(store)
    chosen = reader.jobs.find(job).id if job else None
    snapshots = reader.read_all(lambda it: not chosen or chosen in (it.id, it.spec.parent))
    matches = [(it, it.job.spec.match.nets) for it in snapshots if it.job.spec.match]
    labels = net_labels(net for _, nets in matches for net in nets)
    for it, nets in matches:
        yield from pairings_of(it.progress.tally, [labels[net.name, net.sha256] for net in nets])
        if it.problem:
            yield Unread(f"a part of {it.job.name}: it cannot be read ({it.problem})")


def _is_record_file(entry: Entry) -> bool:
    path = PurePosixPath(entry.key)
    return path.suffix.lower() in (".sgf", ".sgfs") and not any(part.startswith(".") for part in path.parts)


def _records(store: Store, entries: Iterable[Entry], seen: set[str]) -> Iterator[RecordedGame | Unread]:
    new = (entry for entry in entries if _is_new(f"{store.url}/{entry.key}", seen))
    for entry, data in prefetched(lambda it: store.get(it.key) if it.size <= MAX_FILE_BYTES else None, new):
        name = f"{store.url}/{entry.key}"
        if data is None:
            yield Unread(f"{name}: it is gone, or is over {MAX_FILE_BYTES >> 30} GiB")
        else:
            yield from read_recorded_games(name, data)
