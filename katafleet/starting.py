"""Shortens the imports that every start pays for. A training loop starts us once in each cycle."""

import contextlib
import gc
import os
import sys
from importlib.util import find_spec

from katafleet.common.errors import InputError
from katafleet.common.paths import cache_dir

_LARGE_LIBRARIES = ("numba", "torch")
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""At Python's usual 700, collecting takes a fifth of the time of importing those."""


def start_quickly() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.pycache_prefix is None and any(map(_is_compiled_on_every_import, _LARGE_LIBRARIES)):
        with contextlib.suppress(InputError):  # which the commands that need the cache report
            sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(cache_dir("bytecode"))
            sys.dont_write_bytecode = False
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _is_compiled_on_every_import(name: str) -> bool:
    """Many images ship no bytecode and let Python write none beside the sources, which makes torch take 5 s."""
    spec = find_spec(name)
    if spec is None or spec.origin is None or spec.cached is None or os.access(spec.cached, os.R_OK):
        return False
    return sys.dont_write_bytecode or not os.access(spec.origin, os.W_OK)
