"""Text files as people save them."""

import codecs
import json
import math
import re

from charset_normalizer import from_bytes


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or Windows-1252."""
    data = data.removeprefix(codecs.BOM_UTF8)
    # Left to choose among all encodings, it misreads short files. Latin-1 admits comments in any other code page.
    encodings = [json.detect_encoding(data), "cp1252", "latin_1"]
    return str(from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False).best())


def split_lines(text: str) -> list[str]:
    """Split at the line ends of Unix, Windows and old Macs only: `str.splitlines` would also cut comments short."""
    return re.split(r"\r{0,2}\n|\r", text)  # a file that was converted twice has two; `*` would take quadratic time
