"""Digests of a piece of code, and of all the code and values that it references.

Code is digested as bytecode, so comments, formatting and the file's path have no effect. Snapshots
store these digests by attribute path: changing how either is computed changes the stored format.
"""

import csv
import dataclasses
import enum
import functools
import hashlib
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

#: Bytecode is comparable only within one Python version, so its paths end with the version.
_BYTECODE_SUFFIX = f"@{sys.implementation.cache_tag}"
_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_STDLIB_DIRECTORY = sysconfig.get_path("stdlib")
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1]) + os.sep


def is_stdlib_file(file: str) -> bool:
    """Return True if the source path `file` belongs to Python's standard library."""
    return file.startswith((_STDLIB_DIRECTORY, "<frozen")) and "-packages" not in file


def is_user_file(file: str) -> bool:
    """Return True if `file` is outside the standard library, installed packages and this one."""
    if is_stdlib_file(file) or "-packages" + os.sep in file or file.startswith(_PACKAGE_DIRECTORY):
        return False
    return not _is_installed_file(file)


def _is_installed_file(file: str) -> bool:
    """Return True if an installer put `file` in place, in any directory, as `pip --target` does."""
    path = Path(file)
    return path.is_absolute() and any(
        path.relative_to(directory).as_posix() in _list_installed_files(directory)
        for directory in path.parents
    )


@functools.cache
def _list_installed_files(directory: Path) -> frozenset[str]:
    """Return the relative paths in the `RECORD` of each distribution installed in `directory`."""
    try:
        texts = [
            path.read_text("utf-8", "replace") for path in directory.glob("*.dist-info/RECORD")
        ]
    except OSError:
        return frozenset()
    return frozenset(row[0] for text in texts for row in csv.reader(text.splitlines()) if row)


def compute_digest(data: str | bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `data`."""
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:16]


class Dependencies:
    """A breadth-first traversal of everything that is reachable from some named values.

    Args:
        roots: The values to start from, by the first component of their attribute paths.
        should_read_file: Selects the source files whose functions and classes are traversed.

    Attributes:
        digests: The digest of each value, by attribute path.
        visited: The visited objects by `id`. The references prevent an id from being reused.
    """

    def __init__(self, roots: dict[str, Any], should_read_file: Callable[[str], bool]) -> None:
        self.digests: dict[str, str] = {}
        self.visited: dict[int, Any] = {}
        self._should_read_file = functools.cache(should_read_file)
        self._queue = deque(roots.items())
        while self._queue:
            path, value = self._queue.popleft()
            if not self.should_skip(path, value) and (text := self._describe(path, value, ())):
                self.digests[path] = compute_digest(text)

    def should_skip(self, path: str, value: Any) -> bool:
        """Return True to exclude `value`, at attribute path `path`, from the traversal."""
        return False

    def describe_opaque(self, path: str, value: Any) -> str:
        """Return the text to digest for a library's function, class or object; empty for none."""
        return str(getattr(value, "__name__", type(value).__name__))

    def enqueue(self, path: str, members: Iterable[tuple[Any, Any]]) -> None:
        """Schedule each (name, value) of `members` for a visit at `path.name`."""
        self._queue.extend((f"{path}.{name}", member) for name, member in members)

    def _describe(self, path: str, value: Any, container_ids: tuple[int, ...]) -> str:
        """Return the text to digest for `value`, which is nested in `container_ids`."""
        if isinstance(value, enum.Enum):
            return f"{value.name}={self._describe(path, value.value, container_ids)}"
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{compute_digest(value.tobytes())}"
        if id(value) in container_ids:
            return "..."
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            return self._describe_container(path, value, (*container_ids, id(value)))
        if container_ids:
            self._queue.append((path, value))
            return "*"
        if id(value) in self.visited:
            return f"{getattr(value, '__name__', '')}" if self._should_read_code(value) else ""
        self.visited[id(value)] = value
        return self._visit_object(path, value)

    def _describe_container(self, path: str, value: Any, container_ids: tuple[int, ...]) -> str:
        if isinstance(value, set | frozenset):
            return str(sorted(self._describe(f"{path}[]", item, container_ids) for item in value))
        items = value.items() if isinstance(value, dict) else value
        texts = [
            self._describe(f"{path}[{index}]", item, container_ids)
            for index, item in enumerate(items)
        ]
        return f"{getattr(value, '_fields', '')}[{','.join(texts)}]"

    def _visit_object(self, path: str, value: Any) -> str:
        """Enqueue the members of `value`, and return any text to digest for `value` itself."""
        if isinstance(value, FunctionType):
            self.enqueue(path, _get_closure_variables(value))
            if not self._should_read_code(value):
                return self.describe_opaque(path, value)
            self.visit_function(path, value)
        elif isinstance(value, MethodType):
            self.enqueue(path, [("function", value.__func__), ("self", value.__self__)])
        elif isinstance(value, functools.partial):
            self.enqueue(path, [("function", value.func), *enumerate(value.args)])
            self.enqueue(path, value.keywords.items())
        elif isinstance(value, property):
            self.enqueue(path, [("get", value.fget), ("set", value.fset)])
        elif isinstance(value, staticmethod | classmethod):
            self.enqueue(path, [("function", value.__func__)])
        elif isinstance(value, enum.EnumMeta):
            self.enqueue(path, value.__members__.items())
        elif isinstance(value, type) and issubclass(value, tuple):
            return str([getattr(value, name, None) for name in ("_fields", "_field_defaults")])
        elif isinstance(value, type):
            return self._visit_class(path, value)
        elif hasattr(value, "__dict__") and (
            dataclasses.is_dataclass(value) or any(map(self._should_read_code, type(value).__mro__))
        ):
            self.enqueue(path, [("class", type(value)), *vars(value).items()])
        else:
            return self.describe_opaque(path, value)
        return ""

    def _should_read_code(self, value: Any) -> bool:
        """Return True if `value` is a function or class from a file that is selected."""
        if isinstance(value, type):
            file = getattr(sys.modules.get(getattr(value, "__module__", "")), "__file__", None)
            # The methods that `dataclass` generates have no file, and would count as user code.
            if file and file.startswith(_PACKAGE_DIRECTORY):
                return self._should_read_file(file)
            if any(map(self._should_read_code, _get_methods(value))):
                return True
            # A file that was executed, and not imported, has no entry in `sys.modules`.
            was_executed = "__module__" in vars(value) and value.__module__ not in sys.modules
            return self._should_read_file(file) if file else was_executed
        return isinstance(value, FunctionType) and self._should_read_file(
            value.__code__.co_filename
        )

    def _visit_class(self, path: str, cls: type) -> str:
        bases = [base for base in reversed(cls.__mro__) if self._should_read_code(base)]
        for base in bases:
            self.enqueue(
                path if base is cls else f"{path}.{base.__name__}",
                [
                    (name, member)
                    for name, member in vars(base).items()
                    if not name.startswith("__") or isinstance(member, FunctionType)
                ],
            )
        return "" if bases else self.describe_opaque(path, cls)

    def visit_function(self, path: str, function: FunctionType) -> None:
        """Digest the bytecode of `function`, and enqueue its defaults, globals and closure."""
        codes = _list_code_objects(function.__code__)
        constants = [
            [value for value in code.co_consts if not isinstance(value, CodeType)] for code in codes
        ]
        if constants[0] and constants[0][0] is function.__doc__:
            constants[0][0] = None
        listing = [(code.co_code, code.co_names, code.co_argcount) for code in codes]
        text = self._describe(path, [listing, constants], ())
        self.digests[path + _BYTECODE_SUFFIX] = compute_digest(text)
        self.enqueue(path, [("defaults", (function.__defaults__, function.__kwdefaults__))])
        # `co_names` mixes globals with attribute names, so this may include unused globals.
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        references = [
            (name, function.__globals__[name]) for name in names if name in function.__globals__
        ]
        references += _get_closure_variables(function)
        module_ids = set()
        for prefix, value in references:  # The list grows, to reach nested modules.
            if isinstance(value, ModuleType) and id(value) not in module_ids:
                module_ids.add(id(value))
                if self._should_read_file(_get_module_path(value)):
                    members = vars(value)
                    references += [
                        (f"{prefix}.{name}", members[name]) for name in names if name in members
                    ]
        self.enqueue(path, references)


def _get_methods(cls: type) -> list[FunctionType]:
    return [member for member in vars(cls).values() if isinstance(member, FunctionType)]


def _get_module_path(module: ModuleType) -> str:
    """Return its file, a namespace package's directory, or a stdlib path for a built-in module."""
    file = getattr(module, "__file__", None)
    return file or str(next(iter(getattr(module, "__path__", ())), os.__file__))


def _list_code_objects(code: CodeType) -> list[CodeType]:
    """Return `code` and every code object nested in it."""
    children = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [code, *(nested for child in children for nested in _list_code_objects(child))]


def _get_closure_variables(function: FunctionType) -> list[tuple[str, Any]]:
    variables = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables.append((name, cell.cell_contents))
        except ValueError:  # The variable is not yet assigned.
            continue
    return variables
