"""Builds a config's sections from its entries. Every key is used, refused, or listed in a notice."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from katafleet.common.errors import InputError
from katafleet.configs.cfg import katago_keys as katago
from katafleet.configs.cfg.syntax import Entry, Reader, excerpt, plain_key
from katafleet.configs.cfg.values import format_value, parse_value
from katafleet.configs.config import Config, all_keys, section_types
from katafleet.configs.kinds import DEFAULTS, GAMES_KEY, Kind
from katafleet.configs.schema.base import Section
from katafleet.configs.schema.search import SearchConfig

MAX_PROBLEMS_SHOWN = 20

_PATH_KEYS = ("startPosesFromSgfDir", "startPosesSgfExcludes", "hintPosesDir")
_MAY_BE_IDLE = {"maxPlayouts": "what maxVisits already limits", "playoutDoublingAdvantagePla": "features that are off"}

SectionT = TypeVar("SectionT", bound=Section)


@cache
def known_names(kind: Kind) -> Mapping[str, str]:
    """Returns the canonical name of every key, ours or KataGo's, by its `plain_key`."""
    unused = [name for names in katago.NOT_APPLYING.values() for name in names]
    names = [*unused, *katago.UNSUPPORTED, "maxTime", *katago.OTHER_NAMES, *all_keys()]
    names += GAMES_KEY.values()
    if kind != "selfplay":
        names += [*all_keys("match"), "botName", "nnModelFile"]
    return {plain_key(name): name for name in names}


class Builder:
    """Turns one reader's entries into a selfplay config. `MatchBuilder` adds the bots."""

    def __init__(self, reader: Reader, kind: Kind) -> None:
        self._kind = kind
        self._keys = all_keys(kind)
        self._names = known_names(kind)
        self._problems = dict.fromkeys(reader.problems)  # an ordered set, as each bot repeats a shared key's problem
        self._bad_keys: set[str] = set()
        self._unused: dict[str, list[str]] = defaultdict(list)
        self._entries: dict[str, Entry] = {}  # by canonical name
        self._unknown: list[Entry] = []
        for plain, entry in reader.entries.items():
            if plain not in self._names:
                self._unknown.append(entry)
            elif entry.value:
                self._entries[self._names[plain]] = entry

    def build(self, label: str) -> Config:
        """Returns the config, or raises one `InputError` that lists every problem."""
        for entry in self._unknown:
            self._handle_unknown(entry)
        for other, name in katago.OTHER_NAMES.items():
            if entry_by_other_name := self._entries.pop(other, None):
                self._use_as_alias(name, entry_by_other_name)
        sections: dict[str, Any] = {
            name: self._section(name, schema, self._entries) for name, schema in section_types().items()
        }
        config = self._complete(Config(**sections))
        if not config.setup.hint_poses_prob:
            config = replace(config, setup=self._reset_to_defaults(config.setup, "hint_poses_dir"))
        # A refused value was replaced by its default, so a conflict that names its key would mislead.
        for text in config.conflicts():
            if self._bad_keys.isdisjoint(re.findall(r"\w+", text)):
                self._note(text)
        if self._problems:
            raise InputError(_one_message(label, [*self._problems]))
        return replace(config, notices=tuple(self._notices(config)))

    def _complete(self, config: Config) -> Config:
        config = replace(config, search=self._search(self._entries))
        self._check_other_keys(self._entries, config.search)
        self._note_idle_keys(self._entries, config.searches)
        if not config.play.use_reanalyze:
            config = replace(config, play=self._reset_to_defaults(config.play, "reanalyze_"))
        return config

    def _search(self, entries: Mapping[str, Entry]) -> SearchConfig:
        """Builds search settings without the values that have no effect, so that those cannot make two differ."""
        search = self._section("search", SearchConfig, entries)
        if search.full_visits == search.max_visits:
            search = search.model_copy(update={"max_playouts": None})
        if not search.playout_doubling_advantage:
            search = search.model_copy(update={"playout_doubling_advantage_pla": None})
        return search

    def _note_idle_keys(self, entries: Mapping[str, Entry], searches: Sequence[SearchConfig]) -> None:
        """Adds to the notice each of these entries that `_search` has left out of all these searches."""
        for name, topic in _MAY_BE_IDLE.items():
            entry, key = entries.get(name), self._keys.get(name)
            if entry and key and entry.value != "auto" and not any(getattr(it, key.attribute) for it in searches):
                self._unused[topic].append(entry.key)

    def _reset_to_defaults(self, section: SectionT, prefix: str) -> SectionT:
        """Resets the keys of a disabled feature to their defaults, so that they cannot make two configs differ."""
        fields = {name: field for name, field in type(section).model_fields.items() if name.startswith(prefix)}
        if given := [field.alias for field in fields.values() if field.alias and field.alias in self._entries]:
            self._unused["features that are off"] += given
        return section.model_copy(update={name: field.default for name, field in fields.items()})

    def _section(self, section: str, schema: type[SectionT], entries: Mapping[str, Entry]) -> SectionT:
        aliases = {info.alias for info in schema.model_fields.values()}
        defaults = {name: value for name, value in DEFAULTS[self._kind].items() if name in aliases}
        values: dict[str, Any] = {}
        names: dict[str, str] = {}  # by alias, which is the name for all but a gate's number of games
        for name, entry in entries.items():
            key = self._keys.get(name)
            if key and key.section == section:
                try:
                    value: Any = parse_value(entry.value, key.field.annotation)
                    if name in _PATH_KEYS:  # workers and resumed jobs may run in another folder
                        value = tuple(map(_listed_path, value))
                except ValueError as error:
                    self._refuse(name, entry, str(error))
                else:
                    alias = key.field.alias or name
                    values[alias], names[alias] = value, name
        while True:  # each round drops the values that are out of range, so that the rest can still be checked
            try:
                return schema.model_validate(defaults | values)
            except ValidationError as error:
                refused = {str(fault["loc"][0]): fault["msg"] for fault in error.errors() if fault["loc"][0] in values}
                if not refused:
                    raise
                for alias, reason in refused.items():
                    del values[alias]
                    self._refuse(names[alias], entries[names[alias]], re.sub("^(Input|Value error,) ", "", reason))

    def _note(self, problem: str) -> None:
        self._problems[problem] = None

    def _refuse(self, name: str, entry: Entry, reason: str) -> None:
        self._bad_keys.add(name)
        self._note(f"{entry}: {reason}")

    def _use_as_alias(self, name: str, entry: Entry) -> None:
        """Uses the entry as the value of the key `name`, unless that key is set itself."""
        if self._entries.setdefault(name, entry) is not entry:
            self._unused[f"what {name} already sets"].append(entry.key)

    def _handle_unknown(self, entry: Entry) -> None:
        """Handles a key that is not a known name: a back end's key, a key with an index, or a mistake."""
        plain = plain_key(entry.key)
        without_index = self._names.get(plain.rstrip("0123456789"))
        if katago.PRECISION_KEY.fullmatch(plain) and entry.value.lower() == "false":
            # Only "false" carries over. "true" was meant for a GPU, where it is our default, and must not affect a CPU.
            self._use_as_alias("useFP16", entry)
        elif katago.PRECISION_KEY.fullmatch(plain) or katago.DEVICE_KEY.fullmatch(plain):
            self._unused[katago.DEVICE_REASON].append(re.sub(r"(?i)(model|thread)\d.*", "*", entry.key))
        elif without_index is None:
            self._note(f"{entry.place}: unknown key {entry.key}{self._suggestion(plain)}")
        elif reason := _reason_not_applying(without_index, self._kind):
            self._unused[reason].append(entry.key)
        else:
            self._handle_indexed(without_index, entry)

    def _handle_indexed(self, name: str, entry: Entry) -> None:
        """Handles a known key with a number after it, such as `maxVisits0`."""
        if plain_key(entry.key) in ("nnrandseed0", "requiremaxboardsize0"):  # these win, for the only model
            if entry.value:
                self._entries[name] = entry
        else:
            # `katago selfplay` ignores such a key, so it is unclear whether the user wants it used or skipped.
            self._allow_only_as_repeat(name, entry, "keys for one bot are for matches, not selfplay")

    def _allow_only_as_repeat(self, name: str, entry: Entry, reason: str) -> None:
        """Refuses the entry unless it only repeats the value of the key `name`."""
        if entry.value and entry.value != self._entries.get(name, entry._replace(value="")).value:
            self._note(f"{entry}: {reason}: set {name}")
        else:
            self._unused[f"what {name} already sets"].append(entry.key)

    def _suggestion(self, plain: str) -> str:
        if len(self._problems) >= MAX_PROBLEMS_SHOWN:  # it would not be shown, and the search is slow
            return ""
        nearest = difflib.get_close_matches(plain, self._names, n=1)
        if not nearest:
            return ": `katafleet config show` lists the keys"
        index = re.sub(r".*\D", "", plain) if self._kind == "match" and nearest[0][-1].isalpha() else ""
        return f": did you mean {self._names[nearest[0]]}{index}?"

    def _check_other_keys(self, entries: Mapping[str, Entry], search: SearchConfig) -> None:
        """Checks the keys that belong to no section. Each must either not apply or turn a missing feature off."""
        for name, entry in entries.items():
            if name in self._keys:
                continue
            try:
                self._check_other_key(name, entries)
            except ValueError as error:
                self._refuse(name, entry, str(error))
        if search.fpu_parent_weight_by_visited_policy and search.fpu_parent_weight > 0:
            self._unused["what fpuParentWeightByVisitedPolicy = true replaces"].append("fpuParentWeight")

    def _check_other_key(self, name: str, entries: Mapping[str, Entry]) -> None:
        """Raises `ValueError` if the key cannot be left out."""
        if (instead := katago.GTP_RULE_KEYS.get(name)) and instead not in entries:
            raise ValueError(f"only `katago gtp` reads this key: set the rules with keys such as {instead}")
        if reason := _reason_not_applying(name, self._kind):
            self._unused[reason].append(name)
        else:
            _check_turned_off(name, entries[name])

    def _notices(self, config: Config) -> Iterator[str]:
        if self._unused:
            groups = (f"\n  {reason}: {', '.join(dict.fromkeys(keys))}" for reason, keys in self._unused.items())
            yield "These config keys do not apply here. They are about:" + "".join(groups)


def _check_turned_off(name: str, entry: Entry) -> None:
    """Raises `ValueError` if the key asks for a feature that we lack."""
    if name == "maxTime":
        if _read(entry, float) < katago.NO_TIME_LIMIT:
            raise ValueError("katafleet does not implement time limits: remove this key, and set maxVisits")
    else:
        feature, off = katago.UNSUPPORTED[name]
        if off is None or _read(entry, type(off)) != off:
            remedy = "remove this key" + ("" if off is None else f", or set it to {format_value(off)}")
            raise ValueError(f"katafleet does not implement {feature}: {remedy}")


def _read(entry: Entry, kind: type) -> Any:
    return parse_value(entry.value, kind)


def _reason_not_applying(name: str, kind: Kind) -> str | None:
    """Returns the key's topic for a notice if the key cannot affect that command's games, and otherwise None."""
    if name in all_keys(kind):
        return None
    others = (*all_keys(), *all_keys("match"), *GAMES_KEY.values(), "recordTreePositions")
    if kind != "selfplay" and name in others and name != "numBots":
        return f"what `katago {kind}` has no use for either"
    reason = next((reason for reason, names in katago.NOT_APPLYING.items() if name in names), None)
    return reason and reason.replace("`katago selfplay`", f"`katago {kind}`")


def absolute_path(name: str) -> str:
    try:
        return str(Path(name).expanduser().absolute())
    except RuntimeError:
        raise ValueError(f"the home folder in {excerpt(name)} is unknown") from None


def _listed_path(name: str) -> str:
    if "," in (path := name if "://" in name else absolute_path(name)):
        raise ValueError(f"the full path {path} has a comma, which would split it in two")
    return path


def _one_message(label: str, problems: Sequence[str]) -> str:
    if len(problems) == 1:
        return f"{label} cannot be used: {problems[0]}"
    lines = [f"{label} has {len(problems)} problems:", *problems[:MAX_PROBLEMS_SHOWN]]
    if len(problems) > MAX_PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - MAX_PROBLEMS_SHOWN} more")
    return "\n  ".join(lines)
