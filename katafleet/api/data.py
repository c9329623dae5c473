"""Lists, summarises, retracts, restores and prunes a store's training data."""

import os
from typing import TypedDict, Unpack

from katafleet.api.arguments import Location
from katafleet.common.errors import InputError
from katafleet.common.moments import Moment, limits_of
from katafleet.coordinator.data import stats
from katafleet.coordinator.data.files import DataChange, DataEntry, change_files, list_entries
from katafleet.storage import connect, is_fleet_store, keys, open_store
from katafleet.storage.data import pruning
from katafleet.storage.mirror.manifest import read_manifest
from katafleet.storage.records.origins import Selection


class Select(TypedDict, total=False):
    """Filters that select data. A file must match all that are given."""

    job: str | None
    net: str | None
    node: str | None
    device: str | None
    since: Moment | None
    until: Moment | None


def list_data(store: Location, **select: Unpack[Select]) -> list[DataEntry]:
    """List the selected files, oldest first, with all that searched each. Retracted and pruned files are included."""
    return list_entries(open_store(os.fspath(store)), _selection(**select))


def data_stats(store: Location, **select: Unpack[Select]) -> stats.DataStats:
    """Return statistics of a store's or a mirror's selected data: in total, and by net, node, job and config."""
    selection, folder = _selection(**select), connect(os.fspath(store))
    if is_fleet_store(folder) or (manifest := read_manifest(folder)) is None:
        return stats.store_stats(open_store(os.fspath(store)), selection)
    if not any(selection.takes_job(job.name) for job in manifest.jobs) and selection.job is not None:
        raise InputError(f"{folder.url} has no job named {selection.job!r}: its {keys.MANIFEST} lists those it has")
    return stats.mirror_stats(folder, selection)


def retract(store: Location, *, yes: bool = False, **select: Unpack[Select]) -> DataChange:
    """Remove the selected games from the store's data and totals, and from each mirror at its next `sync`.

    Without `yes`, it changes nothing and only reports what it would do.
    """
    return change_files(open_store(os.fspath(store)), _selection(**select), retracts=True, acts=yes)


def restore(store: Location, **select: Unpack[Select]) -> DataChange:
    """Undo the retraction of the selected files."""
    return change_files(open_store(os.fspath(store)), _selection(**select), retracts=False, acts=True)


def prune(store: Location, *, yes: bool = False, **select: Unpack[Select]) -> pruning.PruneReport:
    """Delete the selected files and unused nets for good, and archive ended jobs. With no filter it deletes no games.

    Without `yes`, it changes nothing and only reports what it would free.
    """
    return pruning.prune(open_store(os.fspath(store)), _selection(**select), acts=yes)


def _selection(
    job: str | None = None,
    net: str | None = None,
    node: str | None = None,
    device: str | int | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
) -> Selection:
    for flag, name in {"--job": job, "--net": net, "--node": node, "--device": device}.items():
        if name == "":  # probably an unset shell variable
            raise InputError(f"{flag} is empty: give a name, or leave it out")
        if not str(name).isprintable():
            raise InputError(f"{flag} is {name!a:.60}, which is not a name: `katafleet data stats` shows the names")
    start, end = limits_of(since, until)
    return Selection(
        job=job, net=net, node=node, device=None if device is None else str(device), since=start, until=end
    )
