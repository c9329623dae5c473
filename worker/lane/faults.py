"""The errors that show whether a worker failed because of its device, its net or its disk."""

import errno
import os
from typing import Protocol

from katafleet.common.errors import KatafleetError
from katafleet.common.paths import cache_dir


class DeviceFault(KatafleetError):
    """The device computed wrong results for a net that is sound, or its driver says that it may have."""


class DeviceWatch(Protocol):
    """Follows what a device's driver says of its health."""

    def problem(self, *, fresh: bool) -> str:
        """Returns why the device's results cannot be trusted, or "". Only with `fresh` may it wait, for seconds."""


class UnusableNet(KatafleetError):
    """A net is withdrawn, or damaged in the store, so no other device could play it either."""


def full_cache_error(error: Exception) -> KatafleetError | None:
    """Returns an error for the user if `error` was caused by a full cache disk, and otherwise None.

    An `OSError` has its errno. A compiler in another process reports only a message, which is searched instead.
    """
    code = error.errno if isinstance(error, OSError) else None
    full = (it for it in (errno.ENOSPC, errno.EDQUOT) if (it == code if code else os.strerror(it) in str(error)))
    if (reason := next(map(os.strerror, full), None)) is None:
        return None
    remedy = "make room there, or set KATAFLEET_CACHE to another folder"
    return KatafleetError(f"the net cannot be compiled in {cache_dir()} ({reason}): {remedy}")
