"""Numba's disk cache, keyed on every dependency of a compiled function.

Numba's own key covers only the function's file, although constants and functions from other files
are compiled into it too.
"""

import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import types
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.types.containers import BaseTuple
from numba.core.typing.templates import Signature, builtin_registry

from asa_garage.core.errors import AsaError
from asa_garage.numerics.dependencies import Dependencies, compute_digest, is_stdlib_file

_COMPILER_DIRECTORIES = tuple(module.__path__[0] + os.sep for module in (numba, llvmlite, np))
#: The attributes in which Numba's decorators keep their function and options.
_DECORATOR_ATTRIBUTES = ("py_func", "targetoptions", "locals", "_defn", "_dispatcher", "_pyfunc")


def _is_editable_file(file: str) -> bool:
    return not (is_stdlib_file(file) or file.startswith(_COMPILER_DIRECTORIES))


class CompilationDependencies(Dependencies):
    """The dependencies of `function`, including the functions and options in Numba's decorators.

    Attributes:
        key: One digest of all the dependencies.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__({"": function}, _is_editable_file)
        self.key = compute_digest(f"{np.__version__}{self.digests}")

    def visit_function(self, path: str, function: FunctionType) -> None:
        """Also visit the implementations that `numba.extending.overload` registered for it."""
        super().visit_function(path, function)
        numba_types = [type_ for value, type_ in builtin_registry.globals if value is function]
        overloads = [
            getattr(template, "_overload_func", None)
            for type_ in numba_types
            for template in getattr(type_, "templates", ())
        ]
        self.enqueue(path, enumerate(overloads))

    def describe_opaque(self, path: str, value: Any) -> str:
        if isinstance(value, types.Type | Signature):
            return str(value)
        if type(value).__module__.startswith("numba"):
            names = [name for name in _DECORATOR_ATTRIBUTES if hasattr(value, name)]
            self.enqueue(path, [(name, getattr(value, name)) for name in names])
        return super().describe_opaque(path, value)

    def recompile_helpers(self) -> None:
        """Recompile the user's `njit` functions, whose code may be stale in memory or on disk."""
        for helper in reversed(self.visited.values()):
            if isinstance(helper, Dispatcher) and not isinstance(
                vars(helper)["_cache"], DependencyCache
            ):
                helper.recompile()


class DependencyCache(FunctionCache):
    """A function cache keyed on dependencies, which it digests at the first call, not at import.

    Raises:
        AsaError: If Numba's compilation is disabled, since kernels are called by address.
    """

    def __init__(self, py_func: Callable[..., Any]) -> None:
        if numba.config.DISABLE_JIT:
            raise AsaError(
                f"NUMBA_DISABLE_JIT is {numba.config.DISABLE_JIT}, but asa-garage calls compiled "
                "kernels by address, and cannot run without compilation. Unset it."
            )
        super().__init__(py_func)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        key = CompilationDependencies(self._py_func).key
        field_names = _get_field_names(getattr(signature, "args", signature))
        return signature, codegen.magic_tuple(), key, field_names

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code, or None after refreshing the helpers for a new compilation."""
        compiled = super().load_overload(signature, context)
        if compiled is None:
            CompilationDependencies(self._py_func).recompile_helpers()
        return compiled


def _get_field_names(numba_types: Any) -> tuple[Any, ...]:
    """Return nested named tuples' field names, since Numba's key misses reordered fields."""
    tuples = [type_ for type_ in numba_types if isinstance(type_, BaseTuple)]
    return tuple((getattr(type_, "fields", ()), _get_field_names(type_.types)) for type_ in tuples)
