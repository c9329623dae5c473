"""The errors that say whose fault a worker's end is."""

from configs.errors import KatafleetError


class DeviceFault(KatafleetError):
    """The device gave wrong answers to a net that is sound."""


class UnusableNet(KatafleetError):
    """A net is withdrawn, or damaged in the store, so no other device could play it."""
