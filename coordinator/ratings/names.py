"""Decodes the names in SGF records, so that a player whose records are in several encodings stays one player."""

import codecs
import contextlib
import logging
import re
import unicodedata
from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from katafleet.common.sgf import Header, sgf_text

log = logging.getLogger(__name__)

_UTF_8 = "utf-8"
_DEFAULT = "cp1252"
"""SGF's default is Latin-1, which writers take to mean this superset."""
_DOUBLE_BYTE = ("gb18030", "cp932", "cp950", "cp949", "euc_jp")
_COMMON = (_UTF_8, *_DOUBLE_BYTE, _DEFAULT, "cp1251")
_SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "big5": "cp950",
    "euc_kr": "cp949",
    "iso8859-1": _DEFAULT,
}
"""Records often name a standard in CA, and use the extra letters of its Windows code page."""
_SURELY_UTF_8 = re.compile(r"[^\x00-\u07ff](?![@-~])")
"""A letter of three bytes. Two double-byte letters can make one by chance, but then leave an ASCII byte after it."""


class Evidence(IntEnum):
    """What speaks for an encoding, from the strongest to the weakest."""

    CERTAIN = auto()
    DOUBLE_BYTE_CA = auto()
    LIKELY_UTF_8 = auto()
    """The names are valid UTF-8, but could be double-byte names that are so by chance."""
    SINGLE_BYTE_CA = auto()
    """Any bytes fit such an encoding, and some programs declare one whatever they write."""
    NONE = auto()


class WrittenNames(NamedTuple):
    """The names of a game's players as they were written, and their likeliest encoding."""

    black: bytes
    white: bytes
    encoding: str
    evidence: Evidence

    def decoded(self, encoding: str, errors: str = "strict") -> tuple[str, ...]:
        """Return Black's and White's names, or nothing if they are not text in that encoding."""
        try:
            names = [sgf_text(name, encoding, errors) for name in (self.black, self.white)]
        except UnicodeError:
            return ()
        return tuple(re.sub(r"\r\n|[\t-\r]", " ", name).strip() for name in names)


def written_names(header: Header, *, is_unicode: bool) -> WrittenNames:
    """Return a game's names, with the encoding that its CA gives unless the file has since been saved as UTF-8."""
    names = WrittenNames(header.get("PB", b""), header.get("PW", b""), _UTF_8, Evidence.CERTAIN)
    declared, as_utf_8 = _declared_encoding(header.get("CA", b"")), " ".join(names.decoded(_UTF_8))
    if as_utf_8 and (is_unicode or declared == _UTF_8):
        return names
    if (names.black + names.white).isascii():
        return names._replace(encoding=declared or _UTF_8)
    if _SURELY_UTF_8.search(as_utf_8):
        return names
    if declared in _DOUBLE_BYTE and names.decoded(declared):
        return names._replace(encoding=declared, evidence=Evidence.DOUBLE_BYTE_CA)
    if as_utf_8:
        return names._replace(evidence=Evidence.LIKELY_UTF_8)
    if declared and names.decoded(declared):
        return names._replace(encoding=declared, evidence=Evidence.SINGLE_BYTE_CA)
    return names._replace(encoding=_DEFAULT, evidence=Evidence.NONE)


def _declared_encoding(charset: bytes) -> str | None:
    """Return the codec for a CA value, or None if it names no encoding in which ASCII stands for itself."""
    with contextlib.suppress(LookupError, ValueError):
        name = codecs.lookup(charset.decode("ascii")).name
        if b"(;[])".decode(name, "replace") == "(;[])":
            return _SUPERSETS.get(name, name)
    return None


def identify_players(places: Mapping[WrittenNames, str]) -> dict[WrittenNames, tuple[str, str]]:
    """Return Black's and White's names for each written pair. `places` has a record of each, for a warning.

    A few bytes are too few to tell their encoding. But if one encoding turns them into a name that another record
    has, it is the right one, whatever CA says. So the surest records are read first.
    """
    players: dict[WrittenNames, tuple[str, str]] = {}
    spellings: dict[str, str] = {}  # by normal form, since macOS writes an accent as a character of its own

    def settle(written: WrittenNames, names: tuple[str, ...]) -> None:
        black, white = (spellings.setdefault(_normal_form(name), name) for name in names)
        players[written] = black, white

    def settle_if_known(written: WrittenNames) -> bool:
        for names in map(written.decoded, (written.encoding, *_COMMON)):
            if any(not name.isascii() and _normal_form(name) in spellings for name in names):
                settle(written, names)
                return True
        return False

    waiting = list(places)
    for evidence in Evidence:
        trusted = [written for written in waiting if written.evidence is evidence]
        for written in trusted:
            settle(written, written.decoded(written.encoding) or written.decoded("latin-1"))
        waiting = [written for written in waiting if written.evidence is not evidence]
        while len(unknown := [it for it in waiting if not settle_if_known(it)]) < len(waiting):
            waiting = unknown  # each match may have made an opponent's name known too
        if trusted and evidence is Evidence.NONE:
            log.warning(
                "%s: its names are not UTF-8 and no CA says what they are, so they are read as Latin-1, as %r and %r. "
                "If that is wrong, add a property such as CA[GBK] to this record and to others like it",
                places[trusted[0]],
                *players[trusted[0]],
            )
    return players


def _normal_form(name: str) -> str:
    return unicodedata.normalize("NFC", name)
