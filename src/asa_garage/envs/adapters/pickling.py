"""Copy values between instances of an environment through in-memory pickles.

An *anchor* is a component that is never copied, such as a wrapper or a generator. A pickle refers
to it by index, and unpickling resolves that index to the same component of the target instance.
"""

import copyreg
import io
import pickle
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any, NamedTuple

from asa_garage.envs.adapters.introspection import CODE_TYPES

#: Arrays of at least this size are stored out of band, so that pickles can share equal ones.
_MIN_SHARED_BUFFER_BYTES = 2**14


class PackedValue(NamedTuple):
    """A pickle, with the code objects and out-of-band buffers that it refers to."""

    pickled: bytes
    #: Functions and classes, held by reference because lambdas cannot be pickled.
    code: list[Any]
    buffers: list[bytes]

    @property
    def byte_count(self) -> int:
        """The size of the pickle and its buffers."""
        return len(self.pickled) + sum(map(len, self.buffers))


class Packer:
    """Pickles values, and deduplicates large buffers between consecutive pickles.

    Args:
        pickle_code_by_name: Pickle functions and classes by name, which is faster, until that
            first fails. Otherwise they are held by reference.
    """

    def __init__(self, pickle_code_by_name: bool = False) -> None:
        self._pickle_code_by_name = pickle_code_by_name
        self._latest_buffers: dict[Any, bytes] = {}

    def pack(self, value: Any, anchors: list[Any]) -> PackedValue:
        """Pickle `value`, replacing each of `anchors` by its index. Pickling errors propagate."""
        anchor_indices = {id(anchor): index for index, anchor in enumerate(anchors)}
        file, code = io.BytesIO(), list[Any]()
        buffers: list[bytes] = []

        def handle_buffer(buffer: pickle.PickleBuffer) -> bool:
            """Collect a large buffer, and return True for a small one to keep it in band."""
            raw = buffer.raw()
            if raw.nbytes >= _MIN_SHARED_BUFFER_BYTES:
                buffers.append(self.deduplicate_buffer(len(buffers), bytes(raw)))
            return raw.nbytes < _MIN_SHARED_BUFFER_BYTES

        def reduce_anchor(obj: Any) -> Any:
            index = anchor_indices.get(id(obj))
            return obj.__reduce_ex__(5) if index is None else (_fetch_ref, (index,))

        if self._pickle_code_by_name:
            pickler = pickle.Pickler(file, 5, buffer_callback=handle_buffer)
            pickler.dispatch_table = copyreg.dispatch_table | dict.fromkeys(
                map(type, anchors), reduce_anchor
            )
            try:
                pickler.dump(value)
            except Exception:  # Code with no importable name raises several exception types.
                self._pickle_code_by_name = False
                return self.pack(value, anchors)
        else:
            pickler = _ReferencePickler(file, 5, buffer_callback=handle_buffer)
            pickler.anchor_indices, pickler.code = anchor_indices, code
            pickler.first_code_index = len(anchors)
            pickler.dump(value)
        return PackedValue(file.getvalue(), code, buffers)

    def try_pack(self, value: Any, anchors: list[Any]) -> PackedValue | None:
        """Like `pack`, but return None if `value` cannot be pickled."""
        try:
            return self.pack(value, anchors)
        except Exception:  # Pickling a user's object may raise any exception.
            return None

    def deduplicate_buffer(self, slot: Any, data: bytes) -> bytes:
        """Return the last buffer passed for `slot` if it equals `data`, or else `data`."""
        if self._latest_buffers.get(slot) != data:
            self._latest_buffers[slot] = data
        return self._latest_buffers[slot]


def unpack_value(packed: PackedValue, anchors: list[Any]) -> Any:
    """Unpickle a result of `Packer.pack`, resolving its anchor indices in `anchors`."""
    buffers = map(bytearray, packed.buffers)
    unpickler = _ReferenceUnpickler(io.BytesIO(packed.pickled), buffers=buffers)
    unpickler.references = anchors + packed.code
    return unpickler.load()


@dataclass
class _FunctionTemplate:
    """A function without its closure, which may refer to the instance or to its state."""

    code: Any
    global_scope: dict[str, Any] = field(compare=False)

    def __deepcopy__(self, memo: Any) -> "_FunctionTemplate":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a function, so that a worker is sent only the globals that it uses."""
        cells = tuple(CellType() for _ in self.code.co_freevars)
        return _make_template, (FunctionType(self.code, self.global_scope, closure=cells),)


def _make_template(function: FunctionType) -> _FunctionTemplate:
    return _FunctionTemplate(function.__code__, function.__globals__)


def _make_function(
    template: _FunctionTemplate, cells: Any, defaults: Any, keyword_defaults: Any
) -> FunctionType:
    function = FunctionType(template.code, template.global_scope, None, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    return function


def _make_cell() -> CellType:
    return CellType()


def _set_cell(cell: CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def _fetch_ref(index: int) -> None:
    """A placeholder that `_ReferenceUnpickler` replaces with a lookup of an anchor or of code."""


class _ReferencePickler(pickle.Pickler):
    """Pickles anchors and code as indices. `persistent_id` would be called for every integer."""

    anchor_indices: dict[int, int]
    code: list[Any]
    first_code_index: int

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self.anchor_indices:
            return _fetch_ref, (self.anchor_indices[id(obj)],)
        if isinstance(obj, CellType):
            return _make_cell, (), (obj.cell_contents,), None, None, _set_cell
        if isinstance(obj, FunctionType) and _is_stateful_local_function(obj):
            captured = (obj.__closure__, obj.__defaults__, obj.__kwdefaults__)
            return _make_function, (_make_template(obj), *captured)
        is_code = isinstance(obj, (*CODE_TYPES, _FunctionTemplate)) and not hasattr(obj, "__self__")
        if is_code and obj is not _fetch_ref:
            self.code.append(obj)
            return _fetch_ref, (self.first_code_index + len(self.code) - 1,)
        return NotImplemented


def _is_stateful_local_function(function: FunctionType) -> bool:
    captures_values = function.__closure__ or function.__defaults__ or function.__kwdefaults__
    return bool(captures_values) and "<locals>" in function.__code__.co_qualname


class _ReferenceUnpickler(pickle.Unpickler):
    references: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == _fetch_ref.__name__ and module == __name__:
            return self.references.__getitem__
        return super().find_class(module, name)
