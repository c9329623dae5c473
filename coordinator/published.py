"""The fleet's status in the store, for those who cannot reach the coordinator."""

from pydantic import ValidationError

import storage
from coordinator.status import FleetStatus
from storage import DamagedObject, Store


def write_status(store: Store, status: FleetStatus, *, of_run: bool) -> None:
    storage.write_status(store, status.model_dump(mode="json"), "run" if of_run else "status")


def read_status(store: Store) -> FleetStatus | None:
    """What `serve` or `run` last wrote, whichever is newer."""
    found = [entry for name in ("status", "run") if (entry := storage.read_status(store, name))]
    if not found:
        return None
    try:
        return FleetStatus.model_validate(max(found, key=lambda entry: entry[1])[0])
    except ValidationError:
        raise DamagedObject(f"the status in {store.url} is not one that this katafleet reads: upgrade it") from None
