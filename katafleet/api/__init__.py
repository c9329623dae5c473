"""The functions that `import katafleet` offers, and that the commands call."""

__all__: list[str] = []
