"""Errors that reach the user as one message, with no traceback."""

import re

PASSWORD_IN_URL = re.compile(r"(?i)(\b[a-z][a-z0-9+]*://|\b(?:s3|https?):/)(?:[^/\s?#]*|[^/\s:]*:(?!\d+[/?#])\S*)@")
"""Matches a URL up to the end of its user name and password, which may hold a slash. Group 1 is the scheme."""
_QUERY_IN_URL = re.compile(r"(?i)(\b(?:[a-z][a-z0-9+]*://|https?:/)[^\s?]*)\?[^\s']*[^\s':,.]")


class KatafleetError(Exception):
    """Something failed. The message says what, and what to do about it. Exit status 1."""

    def __init__(self, message: str = "") -> None:
        """Messages quote what the user gave, so any URL in one loses its password and its signature."""
        super().__init__(_QUERY_IN_URL.sub(r"\1", PASSWORD_IN_URL.sub(r"\1", message)))


class InputError(KatafleetError):
    """The user's input is at fault. The message names the file, line or key, and the remedy. Exit status 2."""
