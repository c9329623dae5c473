"""One module per command, each with a `register(app)`.

Every module is imported to print `--help`, so it imports anything heavy inside its command's function.
"""

__all__: list[str] = []
