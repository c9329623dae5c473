"""Compiles the functions that only kernels call.

Numba would optimise each such function together with all that it calls, and make machine code of it that never runs.
That is most of a cold start. Here such a function is only translated to LLVM's IR and linked into its callers, so each
kernel that Python calls is optimised once, as a whole.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from numba import types
from numba.core import compiler, registry
from numba.core.codegen import JITCodeLibrary
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _UnoptimisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Leave that to the kernel that links this library."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_inner(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Let kernels call `function`, with positional arguments. It is compiled with these options of `numba.njit`."""

    @cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        target = registry.cpu_target
        flags = target.options.parse_as_flags(compiler.Flags(), {**options, "nopython": True})
        flags.no_cpython_wrapper = flags.no_compile = True
        library = _UnoptimisedLibrary(target.target_context.codegen(), function.__qualname__)
        contexts = target.typing_context, target.target_context
        return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library)

    class Call(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
            return None if keywords else compiled(tuple(map(_widened, arguments))).signature

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(tuple(signature.args))
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    infer_global(function, types.Function(Call))
    lower_builtin(function, types.VarArg(types.Any))(lower_call)


def _widened(argument_type: Any) -> Any:
    """Without this, a function would be compiled again for every constant and every width of integer passed to it."""
    plain = types.unliteral(argument_type)
    return types.int64 if isinstance(plain, types.Integer) and plain != types.uint64 else plain
