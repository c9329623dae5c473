"""Errors that reach the user as one message, with no traceback."""


class KatafleetError(Exception):
    """Something failed. The message says what, and what to do about it. Exit status 1."""


class InputError(KatafleetError):
    """The user's input is at fault. The message names the file, line or key, and the remedy. Exit status 2."""
