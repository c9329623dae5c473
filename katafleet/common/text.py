"""Decodes and splits users' text files, whatever their encoding and line endings."""

import codecs
import json
import math
import re

from charset_normalizer import from_bytes


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or Windows-1252."""
    data = data.removeprefix(codecs.BOM_UTF8)
    # With all encodings allowed, the detector misreads short files. Latin-1 accepts comments in any other code page.
    encodings = [json.detect_encoding(data), "cp1252", "latin_1"]
    return str(from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False).best())


def split_lines(text: str) -> list[str]:
    """Split at Unix, Windows and old Mac line endings only.

    `str.splitlines` also splits at characters such as form feeds, which would cut comments short.
    """
    return re.split(r"\r{0,2}\n|\r", text)  # a file that was converted twice has two CRs; `*` would take quadratic time
