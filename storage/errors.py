"""What can go wrong with a store."""

from katafleet.common.errors import InputError, KatafleetError


class StoreUnavailable(KatafleetError):
    """The store cannot be reached or written to for now. The call may have taken effect, and is safe to repeat."""


class StoreRefused(StoreUnavailable):
    """The bucket is missing or the credentials are refused. Bad input at start; later an operator may yet mend it."""


class DamagedObject(KatafleetError):
    """An object under `_fleet/` is missing, or is not what was written."""


class Fenced(KatafleetError):
    """Another worker has taken the lane over, so nothing more can be committed to it."""


class NotThere(InputError):
    """There is no store at a URL, or no such job in it."""


class NameTaken(InputError):
    """The store already has a job of this name."""
