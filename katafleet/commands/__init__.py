"""One module per command, with a function of that name or, for a group or special settings, a `register(app)`.

Every module is imported to print `--help`, so it imports anything heavy inside its command's function.
"""

__all__: list[str] = []
