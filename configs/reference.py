"""Writes the tables of keys in `docs/config.md`: `python -m katafleet.configs.reference docs/config.md`."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from katafleet.configs.cfg import katago_keys as katago
from katafleet.configs.cfg.values import format_value
from katafleet.configs.config import Config, Key, all_keys, section_types
from katafleet.configs.kinds import DEFAULTS, GAMES_KEY, Kind
from katafleet.configs.schema.base import Section
from katafleet.configs.schema.match import MatchKeys

MARK = "<!-- The rest of this page is written by `python -m katafleet.configs.reference docs/config.md`. -->\n"

_HEADINGS = ("Key", "Default", "Values", "Meaning")
_BOUNDS = {"ge": "from", "gt": "over", "le": "to", "lt": "under"}
_PLAIN_KINDS = {bool: "true, false", str: "text", int: "whole number", float: "number"}


def updated(page: str) -> str:
    """Returns the page with everything after `MARK` regenerated."""
    return page.partition(MARK)[0] + MARK + "".join(f"{line}\n" for line in _lines())


def _lines() -> Iterator[str]:
    defaults = Config()
    for section in section_types():
        keys = (key for key in all_keys().values() if key.section == section)
        yield from _table(f"Keys: {section}", _HEADINGS, (_row(key, getattr(defaults, section)) for key in keys))
    yield from _match_lines()

    by_feature: dict[katago.Unsupported, list[str]] = defaultdict(list)
    for name, unsupported in katago.UNSUPPORTED.items():
        by_feature[unsupported].append(name)
    rows = [
        ("time limits", "`maxTime`", f"{katago.NO_TIME_LIMIT:g} or more"),
        *(
            (feature, _code(names), "none" if off is None else format_value(off))
            for (feature, off), names in by_feature.items()
        ),
    ]
    yield from _table("KataGo's features that are not implemented", ("Feature", "Keys", "Accepted value"), rows)
    unused = [(reason, _code(names)) for reason, names in katago.NOT_APPLYING.items()]
    yield from _table("KataGo's keys that do not apply", ("They are about", "Keys"), unused)


def _match_lines() -> Iterator[str]:
    in_match, in_gate = all_keys("match"), all_keys("gatekeeper")
    rows = []
    for key in (key for key in {**in_gate, **in_match}.values() if key.name not in all_keys()):
        name, default, *rest = _row(key, MatchKeys() if key.section == "match" else getattr(Config(), key.section))
        readers = [kind for kind in GAMES_KEY if key.name in all_keys(kind)]
        rows.append((name, "required" if key.name in GAMES_KEY.values() else default, *rest, ", ".join(readers)))
    yield from _table("Keys: match and gatekeeper", (*_HEADINGS, "Read by"), rows)

    def default_for(kind: Kind, key: Key) -> str:
        usual = getattr(getattr(Config(), key.section), key.attribute)
        return format_value(DEFAULTS[kind].get(key.name, usual)) if key.name in all_keys(kind) else "not read"

    differing = [
        (f"`{name}`", *(default_for(kind, key) for kind in DEFAULTS))
        for name, key in all_keys().items()
        if name in in_match and (key.section == "play" or name in DEFAULTS["match"])
    ]
    yield from _table("Defaults by command", ("Key", *DEFAULTS), differing)


def _table(title: str, headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    yield from ("", f"## {title}", "")
    for row in (headings, ("---",) * len(headings), *rows):
        yield f"| {' | '.join(row)} |"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _row(key: Key, defaults: Section) -> tuple[str, ...]:
    default = format_value(getattr(defaults, key.attribute))
    return f"`{key.name}`", default, _values(key.field.annotation, key.field.metadata), key.field.description or ""


def _values(kind: Any, limits: list[Any]) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _values(parts[0], parts[1].metadata)
    if origin in (UnionType, Union):
        return _values(next(part for part in parts if part is not NoneType), limits) + "; auto"
    if origin is Literal:
        return ", ".join(map(str, parts))
    if origin is tuple:
        return f"list of {_values(parts[0], [])}" if parts[-1] is Ellipsis else f"pairs, each {_values(parts[0], [])}"
    bounds = [
        f"{word} {format_value(getattr(limit, name))}"
        for name, word in _BOUNDS.items()
        for limit in limits
        if hasattr(limit, name)
    ]
    return " ".join(bounds).removeprefix("from " if len(bounds) > 1 else "") or _PLAIN_KINDS[kind]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text()))
