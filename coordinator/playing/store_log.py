"""The log file that `run`, `selfplay` and `serve` write in a folder store, where KataGo writes its own."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue

from katafleet.common.errors import KatafleetError
from katafleet.common.logs import FILE_FORMAT, FILE_ONLY, LOGGER, new_log_name
from katafleet.storage import Store
from katafleet.storage.backends.local import LocalStore

log = logging.getLogger(__name__)

_LAST_WRITE_SECONDS = 2.0


@contextmanager
def logging_beside(store: Store) -> Iterator[Callable[[], None]]:
    """Copy log messages to a file in a folder store, and yield the function that creates the file.

    Messages are buffered until that function is called, so a refused command leaves no file. A background thread writes
    them, since a store that hangs or is full must not block the coordinator.
    """
    if not isinstance(store, LocalStore):
        yield lambda: None
        return
    name = new_log_name()
    records: SimpleQueue[logging.LogRecord | None] = SimpleQueue()
    handler = QueueHandler(records)
    handler.setFormatter(FILE_FORMAT)
    writer = threading.Thread(target=_write, args=(store.root / name, records), name="log file", daemon=True)

    def make_file() -> None:
        store.put(name, b"")
        writer.start()

    LOGGER.addHandler(handler)
    try:
        yield make_file
    except KatafleetError as error:
        log.info("error: %s", error, extra=FILE_ONLY)
        raise
    finally:
        LOGGER.removeHandler(handler)
        records.put(None)
        if writer.is_alive():
            writer.join(_LAST_WRITE_SECONDS)


def _write(path: Path, records: "SimpleQueue[logging.LogRecord | None]") -> None:
    """Append each record to the file. The file is neither kept open nor recreated, so the store can be unmounted."""
    while record := records.get():
        with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(f"{record.getMessage()}\n".encode(errors="backslashreplace"))
