"""The errors that stores raise."""

from katafleet.common.errors import InputError, KatafleetError


class StoreUnavailable(KatafleetError):
    """The store cannot be reached or written to for now. The call may have taken effect, and is safe to repeat."""


class StoreRefused(StoreUnavailable):
    """The store refuses the request, for example because the bucket is missing or the credentials are wrong.

    At start-up this is bad input. Later it counts as an outage, since an operator may still fix it.
    """


class DamagedObject(KatafleetError):
    """An object under `_fleet/` is missing, or is not what was written."""


class Fenced(KatafleetError):
    """Another worker has taken the lane over, so nothing more can be committed to it."""


class NotThere(InputError):
    """There is no store at a URL, or no such job in it."""


class NameTaken(InputError):
    """The store already has a job of this name."""


class StoreWentBack(InputError):
    """A mirror holds games that its store no longer has, so it cannot follow that store."""
