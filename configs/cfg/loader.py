"""Loads a validated `Config` from a file, a preset or text, and reports all problems in one message."""

from collections.abc import Collection, Sequence
from pathlib import Path

from katafleet.common.errors import InputError
from katafleet.configs.cfg.builder import Builder
from katafleet.configs.cfg.match_builder import MatchBuilder
from katafleet.configs.cfg.syntax import Reader, find_config, plain_key
from katafleet.configs.config import Config
from katafleet.configs.kinds import GAMES_KEY, Kind
from katafleet.configs.presets import preset_names


def load_config(source: str | list[str], overrides: Sequence[str] = (), *, kind: Kind | None = "selfplay") -> Config:
    """Reads a `.cfg` file or a preset, then applies `KEY=VALUE` overrides. Raises `InputError`.

    In a list of files or presets, the later ones override the earlier.

    `kind` is the command whose keys and defaults apply. If it is None, it is inferred from whether `numGamesPerGating`
    or `numGamesTotal` is set.
    """
    names = source if isinstance(source, list) else [str(source)]
    reader = read_files(names, kind)
    label = " with ".join(names)
    if not reader.entries and not reader.problems:
        raise InputError(f"{label} sets no keys: give a KataGo {kind or 'selfplay'} config, or a preset's name")
    reader.override(overrides)
    return _build(reader, kind, label)


def read_files(names: Sequence[str], kind: Kind | None) -> Reader:
    """Reads the entries of these files and presets, without checking their keys."""
    reader = Reader()
    for name in names:
        if (path := find_config(name, Path())) is None:
            raise InputError(f"'{name}' is neither a config file nor a preset ({', '.join(preset_names(kind))})")
        reader.read_file(path)
    return reader


def with_keys_of(config: Config, other: Config, keys: Collection[str]) -> Config:
    """Returns `config` with these keys set as `other` has them. Raises `InputError` if the result is not valid."""
    texts = {key: text for key, text in config.texts().items() if key not in keys}
    texts |= {key: text for key, text in other.texts().items() if key in keys}
    return parse_config("".join(f"{key} = {text}\n" for key, text in texts.items()), kind=config.kind)


def parse_config(text: str, overrides: Sequence[str] = (), *, kind: Kind | None = None) -> Config:
    """Like `load_config`, but for a config's text, such as `Config.to_text` returns. It cannot use `@include`."""
    reader = Reader()
    reader.read_text(text, "config")
    reader.override(overrides)
    return _build(reader, kind, "the config")


def _build(reader: Reader, kind: Kind | None, label: str) -> Config:
    given = {plain for plain, entry in reader.entries.items() if entry.value}
    implied: list[Kind] = [command for command, key in GAMES_KEY.items() if plain_key(key) in given]
    # Up to KataGo 1.3, a selfplay config also said how many games to play.
    has_bots = any(
        it.startswith("nnmodelfile") or (it == "numbots" and reader.entries[it].value != "1") for it in given
    )
    if kind in (None, "selfplay") and "databoardlen" in given and not has_bots:
        implied = [command for command in implied if command != "match"]
    kind = kind or (implied[0] if implied else "selfplay")
    if implied and kind not in implied:
        raise InputError(
            f"{label} is not a {kind} config: {reader.entries[plain_key(GAMES_KEY[implied[0]])]} is for "
            f"`katafleet {implied[0]}`. Give another config, or " + _how_to_convert(kind)
        )
    return (Builder(reader, kind) if kind == "selfplay" else MatchBuilder(reader, kind)).build(label)


def _how_to_convert(kind: Kind) -> str:
    return f"set {GAMES_KEY[kind]}" if kind in GAMES_KEY else "remove this key"
