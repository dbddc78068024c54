"""Make user code that samples from the global random generators reproducible."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from asa_garage.envs.adapters.randomness import get_global_rng_state, redirect_global_rngs


def _get_torch_generator() -> Any:
    """Return PyTorch's CPU generator, or None if the user's code has not imported PyTorch."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


@contextmanager
def seed_global_rngs(key: int) -> Iterator[None]:
    """Seed `numpy.random`, `random` and PyTorch from `key`, and restore them on exit."""
    torch_generator = _get_torch_generator()
    if torch_generator is not None:
        torch_state = torch_generator.get_state()
        torch_generator.manual_seed(key)
    try:
        with redirect_global_rngs(np.random.default_rng(key)):
            yield
    finally:
        if torch_generator is not None:
            torch_generator.set_state(torch_state)


def get_rng_states() -> tuple[Any, ...]:
    """Return the global generators' states. In `seed_global_rngs`, only sampling alters them."""
    generator = _get_torch_generator()
    torch_state = None if generator is None else generator.get_state().numpy().tobytes()
    return get_global_rng_state(), torch_state
