"""The configs that come with katafleet: the `.cfg` files in this folder."""

from pathlib import Path

from katafleet.configs.kinds import Kind

__all__ = ["DEFAULT_PRESET", "MIDDLE_GAME", "find_preset", "preset_names"]

DEFAULT_PRESET = "quick"
MIDDLE_GAME = ("initGamesWithPolicy=true", "policyInitAreaProp=0.4", "policyInitGammaShape=10")
"""Overrides under which the net's own policy plays a game to about move 145 on 19x19 before it is searched."""

_FOLDER = Path(__file__).parent
_NOT_FOR_SELFPLAY = {"gate": "gatekeeper", "match": "match"}


def preset_names(kind: Kind | None = "selfplay") -> list[str]:
    """Returns the names of the presets for that command, or of all presets if `kind` is None."""
    names = (path.stem for path in _FOLDER.glob("*.cfg"))
    return sorted(name for name in names if kind in (None, _NOT_FOR_SELFPLAY.get(name, "selfplay")))


def find_preset(name: str) -> Path | None:
    return _FOLDER / f"{name.lower()}.cfg" if name.lower() in preset_names(None) else None
