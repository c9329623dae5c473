"""What the first release offered to Python code still imports from the same place, and takes the same arguments.

`tools/released-names` made the listing from commit 9bbba34. It is never made again from a later one.
"""

import importlib.util
import inspect
import pkgutil
from collections import defaultdict
from inspect import Parameter

import pytest

from tests.support import DATA, need

RELEASED = defaultdict(list)
for line in (DATA / "released-names.txt").read_text().splitlines():
    RELEASED[line.partition(":")[0]].append(line)


def signature_of(arguments):
    return inspect.signature(eval(f"lambda {arguments}: None"))


def check_takes_every_call(old, new):
    """Raises TypeError if a call that fitted `old` does not fit `new`, or gives a value to another parameter."""
    named = [p for p in old.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for given in (named, [p for p in named if p.default is p.empty]):
        for kinds in ({Parameter.POSITIONAL_ONLY}, {Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD}):
            by_position = [p.name for p in given if p.kind in kinds]
            bound = new.bind(*by_position, **{p.name: p.name for p in given if p.kind not in kinds})
            if moved := [name for name in by_position if bound.arguments.get(name) != name]:
                raise TypeError(f"{moved} moved")
    if lost := {p.kind for p in old.parameters.values() if p not in named} - {p.kind for p in new.parameters.values()}:
        raise TypeError(f"it takes no {lost} any more")


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_import_and_take_the_same_arguments(module):
    if module.endswith("torch_backend.kernels"):
        need(importlib.util.find_spec("triton"), "the torch extra is not installed")
    broken = []
    for line in RELEASED[module]:
        path, is_callable, arguments = line.partition("(")
        try:
            thing = pkgutil.resolve_name(path if ":" in path else f"{path}:")
            if is_callable:
                function = getattr(thing, "py_func", getattr(thing, "fn", thing))  # inside a kernel
                check_takes_every_call(signature_of(arguments[:-1]), inspect.signature(function))
        except (AttributeError, TypeError) as error:
            broken.append(f"{line}: {error}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "new",
    [
        "a, *r, c",
        "b, a=0, *r, c",
        "a, b, *r, c",
        "a, b=0, *r, c, d",
        "a, *r, b=0, c",
        "a, x=0, b=0, *r, c",
        "a, b=0, *, c",
    ],
)
def test_the_check_refuses_arguments_that_went_moved_or_became_required(new):
    old = signature_of("a, b=0, *r, c")
    check_takes_every_call(old, signature_of("a, b=0, *r, c=0, d=0"))
    with pytest.raises(TypeError):
        check_takes_every_call(old, signature_of(new))
