"""Builds the bots of a match or gatekeeper config: their names, nets and own search keys."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Literal

from katafleet.configs import RANDOM_NET_NAME
from katafleet.configs.cfg import katago_keys as katago
from katafleet.configs.cfg.builder import Builder, absolute_path
from katafleet.configs.cfg.syntax import MAX_BYTES, MAX_KEYS, Entry, Reader, plain_key
from katafleet.configs.cfg.values import parse_value
from katafleet.configs.config import Config, Key, bot_name
from katafleet.configs.kinds import GAMES_KEY
from katafleet.configs.schema.evaluator import EvaluatorConfig, PrecisionName
from katafleet.configs.schema.match import GATE_BOT_NAMES, RANDOM_MODEL_FILE, Bot, MatchConfig, MatchKeys
from katafleet.configs.schema.search import SearchConfig

_PATTERN_KEY = re.compile(r"avoidsgf\d*pattern.+")


class MatchBuilder(Builder):
    """Turns one reader's entries into the config of a match or a gate."""

    def __init__(self, reader: Reader, kind: Literal["match", "gatekeeper"]) -> None:
        super().__init__(reader, kind)
        self._match_kind = kind
        self._own: dict[int, dict[str, Entry]] = defaultdict(dict)  # each bot's entries, by the name without its index
        self._in_fp32: dict[int, Entry] = {}  # keys such as `useFP16-1 = false`, by the number of their net
        self._has_threads = False

    def _handle_unknown(self, entry: Entry) -> None:
        plain = plain_key(entry.key)
        if not entry.value and (_PATTERN_KEY.fullmatch(plain) or katago.PRECISION_OF_ONE_NET.fullmatch(plain)):
            return
        if _PATTERN_KEY.fullmatch(plain):
            self._note(f"{entry}: katafleet does not implement avoiding patterns: remove this key")
        elif katago.PRECISION_OF_ONE_NET.fullmatch(plain) and entry.value.lower() == "false":
            if (
                self._kind == "gatekeeper"
                or self._entries.get("useFP16", entry._replace(value="")).value == entry.value
            ):
                self._allow_only_as_repeat("useFP16", entry, "both nets of a gate get the same precision")
            else:
                self._in_fp32[int(plain.partition("usefp16")[2])] = entry
        else:
            super()._handle_unknown(entry)

    def _handle_indexed(self, name: str, entry: Entry) -> None:
        digits = plain_key(entry.key).removeprefix(plain_key(name))
        if digits != str(int(digits)):
            self._note(f"{entry.place}: unknown key {entry.key}: did you mean {name}{int(digits)}?")
        elif name in katago.OTHER_NAMES or (name in self._keys and not _is_for_one_bot(self._keys[name])):
            self._allow_only_as_repeat(name, entry, "this key holds for all bots and nets alike")
        elif self._kind == "gatekeeper" and name not in ("botName", "nnModelFile"):
            self._allow_only_as_repeat(name, entry, "both nets of a gate get the same settings")
        elif entry.value:
            self._own[int(digits)][name] = entry

    def _complete(self, config: Config) -> Config:
        if GAMES_KEY[self._kind] not in self._entries:
            self._note(f"{GAMES_KEY[self._kind]} is not set: a {self._kind} config must say how many games to play")
        keys = self._section("match", MatchKeys, self._entries)
        for index in [index for index in self._own if index >= keys.num_bots]:
            self._unused[f"bots beyond the {keys.num_bots} that there are"] += _keys_of(self._own.pop(index))
        files = self._model_files(keys.num_bots)
        names = self._bot_names(files)
        precisions = self._precisions(files, keys.playing_bots)
        bots = [
            Bot(name=name, model_file=file, precision=precision, search=self._bot_search(self._own[index]))
            for index, (name, file, precision) in enumerate(zip(names, files, precisions, strict=True))
        ]
        match = MatchConfig(**dict(keys), kind=self._match_kind, bots=tuple(bots))
        config = replace(config, search=self._search(self._entries), match=match)
        self._note_idle_keys(self._entries, config.searches)
        # A job stores the config's text, which must be read again under the same limits.
        if sum(map(len, config.settings().values())) > MAX_KEYS:
            self._note(f"the bots' settings come to over {MAX_KEYS} keys: lower numBots")
        elif len(config.to_text()) > MAX_BYTES:
            self._note(f"the settings come to over {MAX_BYTES >> 20} MiB: shorten extraPairs, or lower numBots")
        return config

    def _take(self, name: str, index: int) -> Entry | None:
        return self._own[index].pop(name, None)

    def _model_files(self, count: int) -> list[str | None]:
        shared = self._entries.pop("nnModelFile", None)
        entries = [self._take("nnModelFile", index) or shared for index in range(count)]
        if self._kind == "match":
            return [entry and self._model_file(entry) for entry in entries]
        if named := [entry.key for entry in entries if entry]:
            self._unused["nets, which a gate takes from its folders"] += named
        return [None] * count

    def _model_file(self, entry: Entry) -> str | None:
        try:
            return entry.value if "://" in entry.value else absolute_path(entry.value)
        except ValueError as error:
            self._refuse("nnModelFile", entry, str(error))
            return None

    def _bot_names(self, files: list[str | None]) -> list[str]:
        shared = self._entries.pop("botName", None)
        entries = [self._take("botName", index) for index in range(len(files))]
        if entries == [None]:
            entries = [shared]
        elif shared:
            self._unused["a lone bot's name (see botName0)"].append(shared.key)
        if self._kind == "gatekeeper":
            usual = [*GATE_BOT_NAMES]
            if named := [entry.key for entry in entries if entry]:
                self._unused["names, which a gate takes from its nets"] += named
        else:
            nets = [_net_name(file) for file in files]
            usual = [net if nets.count(net) == 1 else f"{net}-{index}" for index, net in enumerate(nets)]
        return [bot_name(entry.value if entry else name) for entry, name in zip(entries, usual, strict=True)]

    def _precisions(self, files: list[str | None], playing: Sequence[int]) -> list[PrecisionName | None]:
        # KataGo numbers the distinct nets of the bots that play, and not the bots.
        nets = list(dict.fromkeys(files[bot] for bot in playing if bot < len(files)))
        if beyond := [entry.key for number, entry in self._in_fp32.items() if number >= len(nets)]:
            self._unused[f"nets beyond the {len(nets)} that play"] += beyond
        in_fp32 = {net for number, net in enumerate(nets) if number in self._in_fp32}
        return [self._own_precision(bot) or ("FP32" if file in in_fp32 else None) for bot, file in enumerate(files)]

    def _own_precision(self, index: int) -> PrecisionName | None:
        entry = self._take("nnPrecision", index)
        return entry and self._section("evaluator", EvaluatorConfig, {"nnPrecision": entry}).nn_precision

    def _bot_search(self, own: Mapping[str, Entry]) -> SearchConfig:
        entries = {**self._entries, **own}
        search = self._search(entries)
        self._check_other_keys(entries, search)
        self._note_idle_keys(own, [search])
        return search

    def _check_other_key(self, name: str, entries: Mapping[str, Entry]) -> None:
        if name != "numSearchThreads":
            super()._check_other_key(name, entries)
        elif (threads := parse_value(entries[name].value, int)) not in range(1, katago.MAX_SEARCH_THREADS + 1):
            raise ValueError(f"expected a number from 1 to {katago.MAX_SEARCH_THREADS}")
        elif threads != 1:
            self._has_threads = True

    def _search(self, entries: Mapping[str, Entry]) -> SearchConfig:
        search = super()._search(entries)
        if "rootPolicyOptimism" in entries:
            return search
        optimism = min(search.root_policy_optimism, search.policy_optimism)
        return search.model_copy(update={"root_policy_optimism": optimism})

    def _notices(self, config: Config) -> Iterator[str]:
        yield from super()._notices(config)
        match = config.match
        assert match is not None
        if self._has_threads:
            yield (
                "numSearchThreads is above 1, but each game searches with one thread, and many games are played at "
                "once. At equal visits, one thread plays a little better than several."
            )
        if match.num_bots == 1 and not match.extra_pairs:
            yield "There is one bot, so it plays itself. For a match, set numBots = 2 and keys such as nnModelFile1."
        if absent := [str(bot) for bot in match.include_bots if bot >= match.num_bots]:
            yield f"includeBots names {', '.join(absent)}, but the last bot is {match.num_bots - 1}."
        names = Counter(match.bots[index].name for index in match.playing_bots)
        if shared := [name for name, count in names.items() if count > 1]:
            yield f"Several bots are named {shared[0]}, so ratings from the records will count them as one."


def _is_for_one_bot(key: Key) -> bool:
    return key.section == "search" or key.name == "nnPrecision"


def _keys_of(entries: Mapping[str, Entry]) -> list[str]:
    return [entry.key for entry in entries.values()]


def _net_name(file: str | None) -> str:
    """Returns a bot's default name: that of its net's file, or of the folder if the file is just `model.bin.gz`."""
    if file is None or file == RANDOM_MODEL_FILE:
        return "bot" if file is None else RANDOM_NET_NAME
    path = PurePosixPath(file.partition("?")[0] if "://" in file else file)  # a URL's query may hold a secret
    return path.parent.name if path.name.lower().startswith("model.") else path.name
