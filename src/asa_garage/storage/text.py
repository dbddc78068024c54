"""Read text files that a user may have edited."""

from pathlib import Path

from asa_garage.core.errors import AsaError


def read_text(path: Path, max_length: int) -> str:
    """Return the text of a UTF-8 file, with no byte-order mark and with `\\n` line endings.

    Raises:
        AsaError: If the file is unreadable, is not UTF-8, or has over `max_length` characters.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_length + 1)
    except OSError as error:
        raise AsaError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise AsaError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > max_length:
        raise AsaError(f"{path} is over {max_length:,} characters long, the limit.")
    return text
