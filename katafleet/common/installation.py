"""Advice on how to complete this installation, or add an extra to it."""

import shlex
import sys


def install_advice(extra: str = "") -> str:
    """Return advice on installing katafleet, with `extra` if it is given.

    It installs from source, since katafleet is not on a package index, where the name could be someone else's.
    """
    command = shlex.join([sys.executable, "-m", "pip", "install", f".[{extra}]" if extra else "."])
    return f"run `{command}` in katafleet's source folder"
