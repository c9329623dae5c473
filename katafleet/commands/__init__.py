"""The commands, one module each.

A module defines a function with its own name or, for a group or special settings, `register(app)`. Every module is
imported to print `--help`, so each imports anything heavy inside its command's function.
"""

__all__: list[str] = []
