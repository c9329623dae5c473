"""Our packages have everyday names, which a user's own `configs` or `nn` may also have.

In a process of ours, the names are ours. In a user's script they stay the user's, and ours load under other names.
"""

import builtins
import importlib
import logging
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

NAMES = ("katafleet", "coordinator", "worker", "nn", "storage", "configs")
ROOT = Path(__file__).resolve().parents[1]
_ASIDE = "katafleet._aside"
"""The package that holds ours in a script that has one of their names."""


def claim_names() -> None:
    """For a process of ours, before its first import of them. The rest of the import path keeps its order."""
    sys.meta_path.insert(0, _OursFirst())


def import_ours(module: str) -> ModuleType:
    """For the API, which may be in anyone's process."""
    return importlib.import_module(_prefix() + module)


class _OursFirst:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(ROOT)]) if name in NAMES else None


@cache
def _prefix() -> str:
    """Decided once, so that all calls share one set of classes."""
    is_aside = not all(map(_is_ours, NAMES))
    for name in ("katafleet",) if is_aside else NAMES:  # or Python would print warnings that nobody asked for
        logging.getLogger(name).addHandler(logging.NullHandler())
    if is_aside:
        sys.meta_path.insert(0, _Aside())
    return f"{_ASIDE}." if is_aside else ""


def _is_ours(name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve().parent == ROOT / name)


class _Aside:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name == _ASIDE:
            holder = ModuleSpec(name, None)
            holder.submodule_search_locations = [str(ROOT)]
            return holder
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{_ASIDE}.") else None
        if spec and spec.origin:
            spec.loader = _AsideLoader(name, spec.origin)
        return spec


class _AsideLoader(SourceFileLoader):
    """Gives a module an `import` statement that finds our other packages beside it."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_aside}
        super().exec_module(module)


def _import_aside(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    package = name.partition(".")[0]
    if level or package not in NAMES:
        return __import__(name, globals, locals, fromlist, level)
    module = __import__(f"{_ASIDE}.{name}", fromlist=fromlist)
    return module if fromlist else sys.modules[f"{_ASIDE}.{package}"]
