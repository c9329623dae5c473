"""The log file that `run`, `selfplay` and `serve` keep in a folder store, where KataGo keeps its own."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue

from configs.errors import KatafleetError
from configs.system.logs import FILE_FORMAT, FILE_ONLY, PACKAGES, new_log_name
from storage import Store
from storage.local import LocalStore

log = logging.getLogger(__name__)

_LAST_WRITE_SECONDS = 2.0


@contextmanager
def logging_beside(store: Store) -> Iterator[None]:
    """A thread of its own writes it, since a store that hangs or is full must not hold up the coordinator."""
    if not isinstance(store, LocalStore):
        yield
        return
    name = new_log_name()
    store.put(name, b"")
    records: SimpleQueue[logging.LogRecord | None] = SimpleQueue()
    handler = QueueHandler(records)
    handler.setFormatter(FILE_FORMAT)
    writer = threading.Thread(target=_write, args=(store.root / name, records), name="log file", daemon=True)
    writer.start()
    for package in PACKAGES:
        logging.getLogger(package).addHandler(handler)
    try:
        yield
    except KatafleetError as error:
        log.info("error: %s", error, extra=FILE_ONLY)
        raise
    finally:
        for package in PACKAGES:
            logging.getLogger(package).removeHandler(handler)
        records.put(None)
        writer.join(_LAST_WRITE_SECONDS)


def _write(path: Path, records: "SimpleQueue[logging.LogRecord | None]") -> None:
    """The file is neither kept open nor made again, so the store can be unmounted."""
    while record := records.get():
        with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(f"{record.getMessage()}\n".encode(errors="backslashreplace"))
