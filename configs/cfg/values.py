"""Converts between the text of values in a `.cfg` file and the schema's types."""

import math
import re
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_NEEDS_QUOTES = re.compile(r"""^[\s"'“”‘’]|\s$|#""")  # noqa: RUF001 (the quotes of word processors)


def parse_value(text: str, kind: Any) -> object:
    """Parses `text` as a value of the annotation `kind`. Raises a `ValueError` that says what was expected."""
    text = text.strip()
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return parse_value(text, parts[0])
    if origin in (UnionType, Union):
        if text.lower().replace(",", " ").strip() == "auto":
            return None
        try:
            return parse_value(text, next(part for part in parts if part is not NoneType))
        except ValueError as error:
            raise ValueError(f"{error}, or auto") from None
    if origin is Literal:
        for choice in parts:
            if str(choice).lower() == text.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(map(str, parts))}")
    if origin is tuple and parts[-1] is Ellipsis:
        if not (items := [item for item in text.split(",") if item.strip()]):
            raise ValueError("expected at least one value")
        return tuple(parse_value(item, parts[0]) for item in items)
    if origin is tuple:
        sides = re.split("[-xX]", text)
        if len(sides) != len(parts):
            raise ValueError("expected pairs with a dash, such as 9-9,13-9")
        return tuple(map(parse_value, sides, parts))
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise ValueError("expected true or false")
        return _TRUTH[text.lower()]
    return _number(text, whole=kind is int) if kind in (int, float) else text


def _number(text: str, *, whole: bool) -> float:
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        # "1,000" could be one or a thousand, so it is not guessed at.
        advice = ", with a decimal point and no comma" if "," in text else ""
        raise ValueError(f"expected one {'whole ' * whole}number{advice}")
    if whole and not number.is_integer():
        raise ValueError("expected a whole number")
    return int(number) if whole else number + 0.0  # the sum turns -0.0 into 0.0


def format_value(value: object) -> str:
    """Returns the text after `=` that parses back to `value`."""
    text = ",".join(map(_format_item, value)) if isinstance(value, tuple) else _format_item(value)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return text


def _format_item(value: object) -> str:
    if value is None:
        return "auto"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return "-".join(map(str, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
