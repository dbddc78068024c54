"""Seed every random generator that an environment uses, including the global ones."""

import random
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from asa_garage.envs.adapters.introspection import AttributePath, find_paths, resolve_path
from asa_garage.numerics.streams import split_key

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
#: Mixes a 63-bit seed into all 128 bits of a PCG64 state.
_SEED_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835


def find_generator_paths(env: Any) -> list[AttributePath]:
    """Return the paths of the random generators in `env`, which must have been reset."""
    paths = find_paths(env, lambda component: isinstance(component, GENERATOR_TYPES))
    # Gymnasium's environments and spaces create their generator when `np_random` is first read.
    return [(*prefix, "np_random" if name == "_np_random" else name) for *prefix, name in paths]


def reseed_generators(
    env: Any, paths: Sequence[AttributePath], key: int, fast_paths: Container[AttributePath] = ()
) -> None:
    """Reseed generators in place, because `env` may hold several references to each.

    Args:
        env: The environment.
        paths: The generators to reseed.
        key: The random key from which each generator's seed is split.
        fast_paths: Generators that skip NumPy's seeding, which costs as much as a restore. That
            gives different streams, so a stored run's episodes must not draw from them.
    """
    for index, path in enumerate(paths):
        generator, seed = resolve_path(env, path), split_key(key, index)
        bit_generator = getattr(generator, "bit_generator", None)
        if path in fast_paths and type(bit_generator) is np.random.PCG64:
            state: Any = {"state": seed * _SEED_MULTIPLIER % 2**128, "inc": seed << 1 | 1}
            bit_generator.state = {
                "bit_generator": "PCG64",
                "state": state,
                "has_uint32": 0,
                "uinteger": 0,
            }
        else:
            _seed_generator(generator, seed)


def _seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(seed % 2**32)


@contextmanager
def redirect_global_rngs(generator: np.random.Generator) -> Iterator[None]:
    """Drive `numpy.random` and `random` from `generator`, and restore their states on exit."""
    numpy_bit_generator, python_state = get_bit_generator(), random.getstate()
    random.seed(generator.bit_generator.random_raw())
    set_bit_generator(generator.bit_generator)
    try:
        yield
    finally:
        set_bit_generator(numpy_bit_generator)
        random.setstate(python_state)


def get_global_rng_state() -> tuple[Any, Any]:
    """Return the states of `numpy.random` and `random`, comparable in `redirect_global_rngs`."""
    return get_bit_generator().state, random.getstate()


class PrivateGlobals(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Redirects the global generators to a per-instance `stream` during `reset` and `step`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.stream = np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Start an episode, and return its first observation and info."""
        with redirect_global_rngs(self.stream):
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        """Apply `action`, and return the transition in Gymnasium's five-value format."""
        with redirect_global_rngs(self.stream):
            return self.env.step(action)
