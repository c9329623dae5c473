"""Paths that depend on the user: their home folder, and where compiled code is kept between runs."""

import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from katafleet.common.errors import InputError


def user_path(name: str | Path) -> Path:
    """Return a path that the user typed, with any leading `~` expanded."""
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise InputError(f"{name} starts with the home folder of an unknown user: write ~/ for your own") from None


def cache_dir(*parts: str) -> Path:
    """Create and return a writable cache folder, with `parts` as its subfolders.

    It is under `KATAFLEET_CACHE` if that is set, and otherwise under the user's cache folder or the temporary folder.
    """
    if chosen := os.environ.get("KATAFLEET_CACHE"):
        if folder := _writable(Path(chosen, *parts)):
            return folder
        raise InputError(f"KATAFLEET_CACHE={chosen} cannot be written to: name a writable folder")
    if folder := _writable(user_cache_path("katafleet").joinpath(*parts)):
        return folder
    private = Path(tempfile.gettempdir(), f"katafleet-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    # Code is loaded from here, so a folder that another user made is not to be trusted.
    if private.lstat().st_uid == os.getuid() and (folder := _writable(private.joinpath(*parts))):
        return folder
    raise InputError("no folder for compiled code can be written to: set KATAFLEET_CACHE to a writable one")


def _writable(folder: Path) -> Path | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
