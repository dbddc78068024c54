"""A tree of JSON values and arrays in one zip file. docs/formats.md describes the layout.

This module neither validates nor migrates content. `storage.files` does both.
"""

import io
import json
import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.storage.atomic import write_bytes

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 512 * 2**20
#: The exceptions that code raises on content with an unexpected structure.
MALFORMED_DATA_ERRORS = (
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    ArithmeticError,
    RecursionError,
)
_DECODING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
)
#: Large arrays are mostly replay buffers, which compress well. Weights are smaller, and do not.
_MIN_COMPRESSED_BYTES = 2 * 2**20
_MANIFEST_NAME = "manifest.json"
_ARRAY_KEY = "$array"


def write_archive(
    path: Path, kind: str, content: dict[str, Any], version: int = FORMAT_VERSION
) -> None:
    """Write an archive atomically. Equal content gives equal bytes.

    Args:
        path: The file to write.
        kind: `"snapshot"` or `"skill"`.
        content: A tree of JSON values and arrays.
        version: The format version to declare.

    Raises:
        AsaError: If the file cannot be written, or would exceed `MAX_UNPACKED_BYTES`.
        TypeError: If `content` holds any other type.
    """
    manifest, arrays = _encode(
        {"format": f"asa-garage {kind}", "version": version, "content": content}
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A default ZipInfo has a constant timestamp.
        archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), manifest)
        for name, array in arrays.items():
            member = io.BytesIO()
            np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
            is_large = array.nbytes >= _MIN_COMPRESSED_BYTES
            method = zipfile.ZIP_DEFLATED if is_large else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), member.getvalue(), method, compresslevel=1)
        unpacked_bytes = sum(info.file_size for info in archive.infolist())
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise AsaError(
            f"{path} would be over {MAX_UNPACKED_BYTES >> 20} MiB, the limit, and could not be "
            "opened again. Use smaller networks, or a smaller replay `capacity`."
        )
    write_bytes(path, buffer.getvalue())


def read_archive(path: Path, kind: str) -> dict[str, Any]:
    """Return the content of `read_versioned_archive`, without the version."""
    return read_versioned_archive(path, kind)[0]


def read_versioned_archive(path: Path, kind: str) -> tuple[dict[str, Any], int]:
    """Return an archive's content as stored, and its format version. Nothing is unpickled.

    Raises:
        AsaError: If the file is unreadable, corrupt, too large, of another `kind`, or of a newer
            format version.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise AsaError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise AsaError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, the limit.")
            text = _read_member(archive, _MANIFEST_NAME)
            header = json.loads(text)
            if header["format"] != f"asa-garage {kind}":
                raise AsaError(
                    f"{path} has the format {header['format']!r}, not an asa-garage {kind}."
                )
            require_supported_version(path, header["version"])
            unread_names = set(archive.namelist())

            def decode_array(value: dict[str, Any]) -> Any:
                if _ARRAY_KEY not in value:
                    return value
                # Repeated references to one member would bypass the size limit.
                unread_names.remove(value[_ARRAY_KEY])
                return _parse_array(_read_member(archive, value[_ARRAY_KEY]))

            return dict(json.loads(text, object_hook=decode_array)["content"]), header["version"]
    except MALFORMED_DATA_ERRORS + _DECODING_ERRORS as error:
        raise AsaError(f"{path} is corrupt, or is not an asa-garage {kind}.") from error


def require_supported_version(path: Path, version: int) -> None:
    """Raise `AsaError` if `version`, declared by the file at `path`, is newer than ours."""
    if version > FORMAT_VERSION:
        raise AsaError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade asa-garage."
        )


def to_stored_types(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` as writing and then reading it would, but with the same array objects."""
    text, arrays = _encode(content)
    return dict(
        json.loads(
            text,
            object_hook=lambda value: arrays[value[_ARRAY_KEY]] if _ARRAY_KEY in value else value,
        )
    )


def to_canonical_json(content: object) -> str:
    """Return text for comparing contents: JSON with sorted keys, and arrays as lists."""
    return json.dumps(content, default=lambda array: array.tolist(), sort_keys=True)


def _encode(tree: dict[str, Any]) -> tuple[str, dict[str, np.ndarray]]:
    """Return JSON text in which each array is a reference, and the arrays by member name."""
    arrays: dict[str, np.ndarray] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"An archive can contain only arrays and JSON values, got {type(value)}."
            )
        name = f"{len(arrays)}.npy"
        arrays[name] = value
        return {_ARRAY_KEY: name}

    return json.dumps(tree, default=encode_value), arrays


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read at most the member's declared size. `ZipFile.read` would decompress all of it first."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"compress_type {member.compress_type} has no bounded decompression")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _parse_array(data: bytes) -> np.ndarray:
    # `np.load` would allocate the size that the header declares before it reads any data.
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if fortran_order else "C").copy()
