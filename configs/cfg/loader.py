"""From a file, preset or text to a checked `Config`, with every problem reported in one message."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from configs.cfg import katago_keys as katago
from configs.cfg.syntax import Entry, Reader, excerpt, find_config, plain_key
from configs.cfg.values import from_words, to_words
from configs.config import Config, all_keys, section_types
from configs.errors import InputError
from configs.presets import preset_names
from configs.schema.base import Section

MOST_PROBLEMS_SHOWN = 20

_PATH_KEYS = ("startPosesFromSgfDir", "startPosesSgfExcludes")


def load_config(source: str, overrides: Sequence[str] = ()) -> Config:
    """Read a `.cfg` file or a preset, then apply `KEY=VALUE` overrides. Raises `InputError`."""
    path = find_config(str(source), Path())
    if path is None:
        raise InputError(f"'{source}' is neither a config file nor a preset ({', '.join(preset_names())})")
    reader = Reader()
    reader.read_file(path)
    if not reader.entries and not reader.problems:
        raise InputError(f"{path} sets no keys: give a KataGo selfplay config, or a preset's name")
    reader.override(overrides)
    return _Builder(reader).build(str(source))


def parse_config(text: str, overrides: Sequence[str] = ()) -> Config:
    """The same for a config's text, such as `Config.to_text` gives. It cannot use `@include`."""
    reader = Reader()
    reader.read_text(text, "config")
    reader.override(overrides)
    return _Builder(reader).build("the config")


@cache
def _known_names() -> Mapping[str, str]:
    """The proper name of every key, ours or KataGo's, by its plain spelling."""
    unused = [name for names in katago.NOT_APPLYING.values() for name in names]
    names = [*unused, *katago.UNSUPPORTED, "maxPlayouts", "maxTime", *katago.OTHER_NAMES, *all_keys()]
    return {plain_key(name): name for name in names}


class _Builder:
    """Turns one reader's entries into a config."""

    def __init__(self, reader: Reader) -> None:
        self._problems = list(reader.problems)
        self._bad_keys: set[str] = set()
        self._unused: dict[str, list[str]] = defaultdict(list)
        self._entries: dict[str, Entry] = {}  # by proper name
        self._strangers: list[Entry] = []
        for plain, entry in reader.entries.items():
            if plain not in _known_names():
                self._strangers.append(entry)
            elif entry.words:
                self._entries[_known_names()[plain]] = entry

    def build(self, label: str) -> Config:
        for entry in self._strangers:
            self._place_stranger(entry)
        for other, name in katago.OTHER_NAMES.items():
            if entry_by_other_name := self._entries.pop(other, None):
                self._stand_in(name, entry_by_other_name)
        sections: dict[str, Any] = {name: self._section(name, kind) for name, kind in section_types().items()}
        config = Config(**sections)
        for name, entry in self._entries.items():
            if name not in all_keys():
                self._judge_katago_key(name, entry, config)
        # A refused value has given way to its default, so a conflict that names its key would mislead.
        self._problems += [text for text in config.conflicts() if self._bad_keys.isdisjoint(re.findall(r"\w+", text))]
        if self._problems:
            raise InputError(_one_message(label, self._problems))
        return replace(config, notices=tuple(self._notices(config)))

    def _section(self, section: str, kind: type[Section]) -> Section:
        values: dict[str, Any] = {}
        for name, entry in self._entries.items():
            key = all_keys().get(name)
            if key and key.section == section:
                try:
                    values[name] = from_words(entry.words, key.field.annotation)
                    if name in _PATH_KEYS:  # workers and resumed jobs may run in another folder
                        values[name] = tuple(map(_absolute, values[name]))
                except ValueError as error:
                    values.pop(name, None)
                    self._refuse(name, str(error))
        while True:  # each round drops the values that are out of range, so that the rest can still be judged
            try:
                return kind.model_validate(values)
            except ValidationError as error:
                refused = {str(fault["loc"][0]): fault["msg"] for fault in error.errors() if fault["loc"][0] in values}
                if not refused:
                    raise
                for name, reason in refused.items():
                    del values[name]
                    self._refuse(name, re.sub("^(Input|Value error,) ", "", reason))

    def _refuse(self, name: str, reason: str) -> None:
        self._bad_keys.add(name)
        self._problems.append(f"{self._entries[name]}: {reason}")

    def _stand_in(self, name: str, entry: Entry) -> None:
        if self._entries.setdefault(name, entry) is not entry:
            self._unused[f"what {name} already sets"].append(entry.key)

    def _place_stranger(self, entry: Entry) -> None:
        plain = plain_key(entry.key)
        without_index = _known_names().get(plain.rstrip("0123456789"))
        if katago.PRECISION_KEY.fullmatch(plain) and entry.words.lower() == "false":
            # Only "false" carries over. "true" was said of a GPU, where it is our default, and must not bind a CPU.
            self._stand_in("useFP16", entry)
        elif katago.PRECISION_KEY.fullmatch(plain) or katago.DEVICE_KEY.fullmatch(plain):
            self._unused[katago.DEVICE_REASON].append(re.sub(r"(?i)(model|thread)\d.*", "*", entry.key))
        elif without_index is None:
            self._problems.append(f"{entry.place}: unknown key {entry.key}{self._suggestion(plain)}")
        elif plain in ("nnrandseed0", "requiremaxboardsize0"):  # for model 0, the only one, and they come first
            if entry.words:
                self._entries[without_index] = entry
        elif reason := _reason_not_applying(without_index):
            self._unused[reason].append(entry.key)
        elif entry.words and entry.words != self._entries.get(without_index, entry._replace(words="")).words:
            # `katago selfplay` ignores such a key, so neither using it nor skipping it would surely be what was meant.
            self._problems.append(f"{entry}: keys for one bot are for matches, not selfplay: set {without_index}")
        else:
            self._unused[f"what {without_index} already sets"].append(entry.key)

    def _suggestion(self, plain: str) -> str:
        if len(self._problems) >= MOST_PROBLEMS_SHOWN:  # it would not be shown, and the search is slow
            return ""
        nearest = difflib.get_close_matches(plain, _known_names(), n=1)
        if not nearest:
            return ": `katafleet config show` lists the keys"
        return f": did you mean {_known_names()[nearest[0]]}?"

    def _judge_katago_key(self, name: str, entry: Entry, config: Config) -> None:
        if reason := _reason_not_applying(name):
            self._unused[reason].append(name)
            return
        try:
            if name == "maxPlayouts":
                if "maxVisits" not in self._entries or _read(entry, int) < config.search.max_visits:
                    self._refuse(name, "katafleet limits a search by visits only: remove this key, and set maxVisits")
            elif name == "maxTime":
                if _read(entry, float) < katago.NO_TIME_LIMIT:
                    self._refuse(name, "katafleet does not implement time limits: remove this key, and set maxVisits")
            elif name != "useReanalyze" or not self._is_zero("reanalyzeProp"):
                feature, off = katago.UNSUPPORTED[name]
                if off is None or _read(entry, type(off)) != off:
                    remedy = "remove this key" + ("" if off is None else f", or set it to {to_words(off)}")
                    self._refuse(name, f"katafleet does not implement {feature}: {remedy}")
        except ValueError as error:
            self._refuse(name, str(error))

    def _is_zero(self, name: str) -> bool:
        return name in self._entries and _read(self._entries[name], float) == 0

    def _notices(self, config: Config) -> Iterator[str]:
        if config.search.fpu_parent_weight_by_visited_policy and config.search.fpu_parent_weight > 0:
            self._unused["what fpuParentWeightByVisitedPolicy = true replaces"].append("fpuParentWeight")
        if self._unused:
            groups = (f"\n  {reason}: {', '.join(dict.fromkeys(keys))}" for reason, keys in self._unused.items())
            yield "These config keys do not apply here. They are about:" + "".join(groups)


def _read(entry: Entry, kind: type) -> Any:
    return from_words(entry.words, kind)


def _reason_not_applying(name: str) -> str | None:
    return next((reason for reason, names in katago.NOT_APPLYING.items() if name in names), None)


def _absolute(name: str) -> str:
    try:
        path = str(Path(name).expanduser().absolute())
    except RuntimeError:
        raise ValueError(f"the home folder in {excerpt(name)} is unknown") from None
    if "," in path:
        raise ValueError(f"the full path {path} has a comma, which would split it in two")
    return path


def _one_message(label: str, problems: Sequence[str]) -> str:
    if len(problems) == 1:
        return f"{label} cannot be used: {problems[0]}"
    lines = [f"{label} has {len(problems)} problems:", *problems[:MOST_PROBLEMS_SHOWN]]
    if len(problems) > MOST_PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - MOST_PROBLEMS_SHOWN} more")
    return "\n  ".join(lines)
