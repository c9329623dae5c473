"""The loop of `--watch`."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from katafleet.common import clock
from katafleet.storage.errors import StoreUnavailable

log = logging.getLogger(__name__)

_Report = TypeVar("_Report")


def passes(copy: Callable[[], _Report], interval: Callable[[], float]) -> Iterator[_Report]:
    """Calls `copy` forever and yields each result. An outage or a full disk is logged once, however long it lasts."""
    failing = False
    while True:
        try:
            report = copy()
        except StoreUnavailable as error:
            if not failing:
                log.warning("%s. Trying again until it works", error)
            failing = True
        else:
            if failing:
                log.info("copying works again")
            failing = False
            yield report
        clock.sleep(interval())
