"""Gathers the game results for `rate`, from a store's match tallies or from SGF files."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.coordinator.matches.specs import net_labels
from katafleet.coordinator.ratings.elo import Pairing, pairings_of
from katafleet.coordinator.ratings.records import MAX_FILE_BYTES, read_pairings
from katafleet.storage import Entry, JobReader, Jobs, Store, connect, is_fleet_store
from katafleet.storage.prefetch import prefetched

log = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 5


def gather_results(sources: Sequence[str], job: str | None) -> tuple[list[Pairing], int]:
    """Return the totals for each (Black, White) pair of players, and the number of records that could not be read."""
    games: Counter[tuple[str, str]] = Counter()
    black_points: dict[tuple[str, str], float] = {}
    unread, seen = 0, set[str]()
    for found in (found for source in sources for found in _read(source, job, seen)):
        if isinstance(found, str):
            unread += 1
            if unread <= _PROBLEMS_SHOWN:
                log.warning("%s, and is left out", found)
        elif found.black != found.white:
            pair = found.black, found.white
            games[pair] += int(found.games)
            black_points[pair] = black_points.get(pair, 0) + found.black_points
    return [Pairing(*pair, count, black_points[pair]) for pair, count in games.items()], unread


def _read(source: str, job: str | None, seen: set[str]) -> Iterable[Pairing | str]:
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


def _tallies(store: Store, job: str | None) -> Iterator[Pairing | str]:
    reader = JobReader(store)
    chosen = reader.jobs.find(job).id if job else None
    snapshots = reader.read_all(lambda it: not chosen or chosen in (it.id, it.spec.parent))
    matches = [(it, it.job.spec.match.nets) for it in snapshots if it.job.spec.match]
    labels = net_labels(net for _, nets in matches for net in nets)
    for it, nets in matches:
        yield from pairings_of(it.progress.tally, [labels[net.name, net.sha256] for net in nets])
        if it.problem:
            yield f"a part of {it.job.name} cannot be read ({it.problem})"


def _is_record_file(entry: Entry) -> bool:
    path = PurePosixPath(entry.key)
    return path.suffix.lower() in (".sgf", ".sgfs") and not any(part.startswith(".") for part in path.parts)


def _records(store: Store, entries: Iterable[Entry], seen: set[str]) -> Iterator[Pairing | str]:
    new = (entry for entry in entries if _is_new(f"{store.url}/{entry.key}", seen))
    for entry, data in prefetched(lambda it: store.get(it.key) if it.size <= MAX_FILE_BYTES else None, new):
        name = f"{store.url}/{entry.key}"
        if data is None:
            yield f"{name} is gone, or is over {MAX_FILE_BYTES >> 30} GiB"
        else:
            yield from read_pairings(name, data)
