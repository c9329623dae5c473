"""Decodes and splits users' text files, whatever their encoding and line endings."""

import re

import chardet

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""With every code page allowed, a short file would often be misread."""


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252. Bytes that are none of these become U+FFFD."""
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    return data.decode(found["encoding"] or "utf-8", "replace")


def split_lines(text: str) -> list[str]:
    """Split at Unix, Windows and old Mac line endings only.

    `str.splitlines` also splits at characters such as form feeds, which would cut comments short.
    """
    return re.split(r"\r{0,2}\n|\r", text)  # a file that was converted twice has two CRs; `*` would take quadratic time
