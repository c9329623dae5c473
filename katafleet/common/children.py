"""Starts Python child processes that use this copy of katafleet."""

import os
import sys
import threading
from pathlib import Path

IMPORT_ROOT = Path(__file__).resolve().parents[2]
"""The folder that holds the `katafleet` package."""

# The root is on the path only while `katafleet` is imported, so that nothing else in it can shadow a library.
_START = """
import importlib, sys
root, module, function, *arguments = sys.argv[1:]
sys.path.insert(0, root)
import katafleet
del sys.path[0]
importlib.import_module("katafleet.common.starting").start_quickly()
getattr(importlib.import_module(module), function)(*arguments)
"""


def python_command(module: str, function: str, *arguments: str) -> list[str]:
    """Return a command that calls `module.function(*arguments)` in a new Python, ignoring the current folder."""
    return [sys.executable, "-P", "-c", _START, str(IMPORT_ROOT), module, function, *arguments]


def exit_with_parent() -> None:
    """Make this process exit when its standard input closes, which happens however the parent ends."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, name="parent", daemon=True).start()
