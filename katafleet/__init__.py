"""The `katafleet` command line."""

__version__ = "0.1.0"
