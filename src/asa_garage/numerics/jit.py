"""Numba compilation with a disk cache, and calls to kernels by address.

Numba cannot cache a function that takes another function as an argument. It can cache one that
takes an address, so the loops that run any task's kernels are compiled only once.
"""

import atexit
import functools
import shutil
import sys
import tempfile
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import NullCache
from numba.extending import intrinsic

from asa_garage.core.errors import UserCodeError
from asa_garage.numerics.code_cache import CompilationDependencies, DependencyCache

# Numba's types of contiguous one-dimensional arrays.
FLOAT32_ARRAY = types.float32[::1]
FLOAT64_ARRAY = types.float64[::1]

# A task file is executed, not imported. Numba caches its kernels under this module name, and
# imports the module to load them.
sys.modules.setdefault("<dynamic>", ModuleType("<dynamic>"))

#: Dispatchers by dependency digest and signature. Compiled code is freed with its dispatcher.
_DISPATCHERS: dict[tuple[str, Any], Any] = {}


def _make_cache(function: Callable[..., Any]) -> Any:
    try:
        return DependencyCache(function)
    except RuntimeError:
        # Numba found no writable directory: a read-only install with no home, or no source file.
        if numba.config.CACHE_DIR:
            return NullCache()
        numba.config.CACHE_DIR = tempfile.mkdtemp(prefix="asa-kernels-")
        atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)
        return _make_cache(function)


def jit(function: Callable[..., Any]) -> Any:
    """Decorate `function` with `numba.njit`, NumPy's error model and a `DependencyCache`."""
    dispatcher = numba.njit(error_model="numpy")(function)
    dispatcher._cache = _make_cache(function)
    return dispatcher


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute the fused multiply-add a * b + c on float32 values, with one rounding.

    Numba's `fastmath` also fuses, but differently in newly compiled code than in cached code, which
    would make a first run irreproducible.
    """
    single = types.float32
    return single(single, single, single), lambda context, builder, _, values: builder.fma(*values)


def compile_kernel(function: Callable[..., Any], signature: Any) -> int:
    """Compile a kernel with the current values of its globals.

    Args:
        function: A Python function or a Numba dispatcher.
        signature: The Numba signature to compile it for.

    Returns:
        The address of the compiled code, which is valid for the life of the process.

    Raises:
        numba.core.errors.NumbaError: If Numba cannot compile `function`.
    """
    source: Any = getattr(function, "py_func", function)
    key = CompilationDependencies(source).key
    if (key, signature) not in _DISPATCHERS:
        renamed = FunctionType(
            source.__code__, source.__globals__, None, source.__defaults__, source.__closure__
        )
        # Code is linked by name, so each version of a kernel needs a unique one.
        renamed.__qualname__ = f"{source.__name__}_{key}"
        dispatcher = jit(renamed)
        dispatcher.compile(signature)
        _DISPATCHERS[key, signature] = dispatcher
    (compiled,) = _DISPATCHERS[key, signature].overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@functools.cache
def get_kernel_address(function: Callable[..., Any], signature: Any) -> int:
    """Return `compile_kernel(function, signature)`, memoized for use at every decision."""
    return compile_kernel(function, signature)


def make_kernel_caller(signature: Any, description: str = "A compiled skill") -> Any:
    """Make the intrinsic `call(address, arguments)`, with which compiled code calls a kernel.

    Args:
        signature: The kernel's Numba signature.
        description: Names the kernel in the `UserCodeError` that `call` raises if the kernel does.
    """

    def generate_call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, packed_arguments = values
        arguments = []
        for index, argument_type in enumerate(signature.args):
            argument = builder.extract_value(packed_arguments, index)
            if isinstance(argument_type, types.Array):
                # The kernel only borrows the array, so disable its atomic reference counting.
                view = context.make_array(argument_type)(context, builder, value=argument)
                view.meminfo = ir.Constant(view.meminfo.type, None)
                argument = view._getvalue()
            arguments.append(argument)
        convention, return_type = context.call_conv, signature.return_type
        pointer_type = convention.get_function_type(return_type, signature.args).as_pointer()
        status, result = convention.call_function(
            builder, builder.inttoptr(address, pointer_type), return_type, signature.args, arguments
        )
        with builder.if_then(status.is_error, likely=False):
            _generate_raise(context, builder, status, description)
        return result

    @intrinsic
    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        return signature.return_type(types.int64, types.Tuple(signature.args)), generate_call

    return call


def _generate_raise(context: Any, builder: Any, status: Any, description: str) -> None:
    """Emit the error path as one block with Numba's metadata, so that refcount pruning applies."""
    arguments = [status.code, status.excinfoptr]
    handler_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    name = builder.module.get_unique_name("handle_kernel_error")
    handler = ir.Function(builder.module, handler_type, name)
    handler.linkage = "internal"
    handler.attributes.add("noinline")
    _generate_handler(context, handler, description)
    builder.call(handler, arguments)
    exception_output = context.call_conv._get_excinfo_argument(builder.function)
    store = builder.store(status.excinfoptr, exception_output)
    store.set_metadata("numba_exception_output", builder.module.add_metadata([ir.IntType(1)(1)]))
    context.call_conv.return_exc(builder)


def _generate_handler(context: Any, handler: ir.Function, description: str) -> None:
    builder = ir.IRBuilder(handler.append_basic_block())
    python, convention = context.get_python_api(builder), context.call_conv
    gil_state = python.gil_ensure()
    convention.raise_error(builder, python, convention._get_return_status(builder, *handler.args))
    slots = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
    python.err_fetch(*slots)
    serialized = python.serialize_object(functools.partial(_raise_user_code_error, description))
    raise_error = python.unserialize(serialized)
    python.call_function_objargs(raise_error, [builder.load(slot) for slot in slots[:2]])
    python.gil_release(gil_state)
    builder.ret_void()


def _raise_user_code_error(description: str, error_type: type[Exception], value: Any = ()) -> None:
    """Wrap the result of `PyErr_Fetch`, whose `value` is an instance, arguments or one argument."""
    arguments = value if isinstance(value, tuple) else (value,)
    error = value if isinstance(value, error_type) else error_type(*arguments)
    raise UserCodeError(description, error) from error
