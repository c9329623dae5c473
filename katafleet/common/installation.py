"""How to complete this installation, or add an extra to it."""

import shlex
import sys


def install_advice(extra: str = "") -> str:
    """It installs from the sources, since a package index has no katafleet, or another's."""
    command = shlex.join([sys.executable, "-m", "pip", "install", f".[{extra}]" if extra else "."])
    return f"run `{command}` in katafleet's source folder"
