"""Keyed random numbers.

Every sample is a pure function of a key, and every key is a function of the seed, the purpose, the
iteration and the episode. No generator state is stored, and no result depends on batching.
"""

import zlib

import numpy as np

from asa_garage.numerics.jit import jit

# The `split_key` indices that derive an episode's three independent streams from its key.
ACTION_STREAM, SKILL_STREAM, DYNAMICS_STREAM = -1, -2, -3


def make_generator(seed: int, *path: int | str) -> np.random.Generator:
    """Return the generator for one purpose, as in `make_generator(seed, "critic", iteration)`.

    Args:
        seed: The run's seed, >= 0.
        *path: Names and non-negative integers. Each distinct path gives an independent stream.
    """
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))


def make_episode_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` consecutive int64 keys from a base sampled with `rng`.

    They are consecutive so that `key % n` distributes episodes evenly over n cases.
    """
    return rng.integers(2**62) + np.arange(count)


@jit
def split_key(key: int, index: int) -> int:
    """Derive the non-negative child `index` of `key`, with the SplitMix64 finalizer."""
    bits = np.uint64(key) * np.uint64(0xD1342543DE82EF95) + np.uint64(index) * np.uint64(
        0x9E3779B97F4A7C15
    )
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)))


@jit
def split_keys(keys: np.ndarray, index: int) -> np.ndarray:
    """Return `split_key(key, index)` for each of `keys`, shape (N,)."""
    children = np.empty_like(keys)
    for row in range(len(keys)):
        children[row] = split_key(keys[row], index)
    return children


@jit
def split_keys_by_row(keys: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `split_key(keys[row], indices[row])` for each of `rows`, with the shape of `rows`."""
    children = np.empty_like(rows)
    for position, row in enumerate(rows):
        children[position] = split_key(keys[row], indices[row])
    return children


@jit
def sample_uniform(key: int, index: int) -> float:
    """Return sample number `index` of `key` from the uniform distribution on [0, 1)."""
    return (split_key(key, index) >> 10) / 2.0**53


@jit
def sample_normal(key: int, index: int) -> float:
    """Return sample number `index` of `key` from the standard normal (Box-Muller transform)."""
    radius = np.sqrt(-2 * np.log(1 - sample_uniform(key, 2 * index)))
    return radius * np.cos(2 * np.pi * sample_uniform(key, 2 * index + 1))
