"""A file of a run's demonstrations."""

from asa_garage.storage.schemas.base import Array, Record


class DemonstrationsFile(Record):
    """One slice of each array of `EncodedDemonstrations`. The files are concatenated in order."""

    file_count: int
    observations: Array
    actions: Array
    lengths: Array
    returns: Array
    is_unterminated: Array
    origin: Array
