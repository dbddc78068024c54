"""Find the unique rows of an array in linear time."""

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.numerics.streams import split_key


def find_unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the unique rows, in order of first occurrence.

    Args:
        rows: Shape (N, D). They are compared bitwise, as float32 unless they are uint8.

    Returns:
        `first`, shape (U,), and `inverse`, shape (N,), such that `rows[first][inverse] == rows`.
    """
    if rows.dtype == np.uint8 and rows.shape[1] % 4 == 0:
        return _find_unique_rows(np.ascontiguousarray(rows).view(np.int32))
    if rows.dtype == np.uint8:
        return find_unique_rows(np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4))))
    return _find_unique_rows(np.ascontiguousarray(rows, np.float32).view(np.int32))


@jit
def hash_row(bits: np.ndarray) -> int:
    """Return a non-negative hash of an integer row, shape (D,)."""
    digest = 0
    for word in bits:
        digest = (digest ^ (digest >> 29)) * 0x100000001B3 + word
    return split_key(digest, 0)


@jit
def are_rows_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Return True if two integer rows of shape (D,) are equal."""
    difference = 0
    for column in range(len(first)):
        difference |= first[column] ^ second[column]
    return difference == 0


@jit
def _find_unique_rows(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # An open-addressing hash table with linear probing, at most half full.
    table = np.full(2 << int(np.log2(len(bits) + 1) + 1), -1, np.int32)
    first, inverse = np.empty(len(bits), np.int64), np.empty(len(bits), np.int64)
    unique_count = 0
    for row in range(len(bits)):
        slot = hash_row(bits[row]) & (len(table) - 1)
        while table[slot] >= 0 and not are_rows_equal(bits[first[table[slot]]], bits[row]):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], first[unique_count] = unique_count, row
            unique_count += 1
        inverse[row] = table[slot]
    return first[:unique_count], inverse
