"""The configs that come with katafleet: the `.cfg` files in this folder."""

from pathlib import Path

__all__ = ["DEFAULT_PRESET", "MIDDLE_GAME", "find_preset", "preset_names"]

DEFAULT_PRESET = "quick"
MIDDLE_GAME = ("initGamesWithPolicy=true", "policyInitAreaProp=0.4", "policyInitGammaShape=10")
"""Overrides under which the net's own policy plays a game to about move 145 on 19x19 before it is searched."""

_FOLDER = Path(__file__).parent


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.cfg"))


def find_preset(name: str) -> Path | None:
    return _FOLDER / f"{name.lower()}.cfg" if name.lower() in preset_names() else None
