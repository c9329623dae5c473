"""The errors that say whose fault a worker's end is."""

import errno
import os

from katafleet.common.errors import KatafleetError
from katafleet.common.paths import cache_dir


class DeviceFault(KatafleetError):
    """The device gave wrong answers to a net that is sound."""


class UnusableNet(KatafleetError):
    """A net is withdrawn, or damaged in the store, so no other device could play it."""


def full_cache(error: Exception) -> KatafleetError | None:
    """Going by the words, since a back end's compiler may be another process."""
    reason = next((text for text in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)) if text in str(error)), None)
    if reason is None:
        return None
    remedy = "make room there, or set KATAFLEET_CACHE to another folder"
    return KatafleetError(f"the net cannot be compiled in {cache_dir()} ({reason}): {remedy}")
