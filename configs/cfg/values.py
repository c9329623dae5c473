"""Values as they are written in a `.cfg` file, to and from the schema's types."""

import math
import re
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_NEEDS_QUOTES = re.compile(r"""^[\s"'“”‘’]|\s$|#""")  # noqa: RUF001 (the quotes of word processors)


def from_words(words: str, kind: Any) -> object:
    """Read `words` as a value of the annotation `kind`. A `ValueError` says what was expected instead."""
    words = words.strip()
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return from_words(words, parts[0])
    if origin in (UnionType, Union):
        if words.lower().replace(",", " ").strip() == "auto":
            return None
        try:
            return from_words(words, next(part for part in parts if part is not NoneType))
        except ValueError as error:
            raise ValueError(f"{error}, or auto") from None
    if origin is Literal:
        for choice in parts:
            if str(choice).lower() == words.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(map(str, parts))}")
    if origin is tuple and parts[-1] is Ellipsis:
        if not (items := [item for item in words.split(",") if item.strip()]):
            raise ValueError("expected at least one value")
        return tuple(from_words(item, parts[0]) for item in items)
    if origin is tuple:
        sides = re.split("[-xX]", words)
        if len(sides) != len(parts):
            raise ValueError("expected pairs with a dash, such as 9-9,13-9")
        return tuple(map(from_words, sides, parts))
    if kind is bool:
        if words.lower() not in _TRUTH:
            raise ValueError("expected true or false")
        return _TRUTH[words.lower()]
    return _number(words, whole=kind is int) if kind in (int, float) else words


def _number(words: str, *, whole: bool) -> float:
    words = words.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    if not _NUMBER.fullmatch(words) or not math.isfinite(number := float(words)):
        # "1,000" could be one or a thousand, so it is not guessed at.
        advice = ", with a decimal point and no comma" if "," in words else ""
        raise ValueError(f"expected one {'whole ' * whole}number{advice}")
    if whole and not number.is_integer():
        raise ValueError("expected a whole number")
    return int(number) if whole else number + 0.0  # the sum turns -0.0 into 0.0


def to_words(value: object) -> str:
    """The text after `=` that reads back as `value`."""
    words = ",".join(map(_item_words, value)) if isinstance(value, tuple) else _item_words(value)
    if _NEEDS_QUOTES.search(words):
        return '"' + words.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return words


def _item_words(value: object) -> str:
    if value is None:
        return "auto"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return "-".join(map(str, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
