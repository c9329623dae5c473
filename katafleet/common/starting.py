"""Speeds up imports at start-up. This matters because a training loop starts katafleet once in each cycle."""

import contextlib
import gc
import os
import sys
from importlib.util import find_spec

from katafleet.common.errors import InputError
from katafleet.common.paths import cache_dir

_LARGE_LIBRARIES = ("numba", "torch")
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""The garbage collector's threshold. At Python's default of 700, it takes a fifth of those libraries' import time."""


def start_quickly() -> None:
    """Collect garbage less often, and cache bytecode in the cache folder if a large library has none."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.pycache_prefix is None and any(map(_is_compiled_on_every_import, _LARGE_LIBRARIES)):
        with contextlib.suppress(InputError):  # a command that needs the cache reports this error itself
            sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(cache_dir("bytecode"))
            sys.dont_write_bytecode = False
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _is_compiled_on_every_import(name: str) -> bool:
    """Return whether a library has no cached bytecode, and Python cannot write any beside its sources.

    Many container images are like that, which makes importing torch take 5 s.
    """
    spec = find_spec(name)
    if spec is None or spec.origin is None or spec.cached is None or os.access(spec.cached, os.R_OK):
        return False
    return sys.dont_write_bytecode or not os.access(spec.origin, os.W_OK)
