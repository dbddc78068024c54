"""Environments of which only one instance can be open, as when each needs a device or a port."""

import weakref
from typing import Any

#: The pools of such environments, in any task of this process.
_POOLS: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


def register_exclusive_pool(pool: Any, env_name: str) -> None:
    """Let `close_exclusive_pools` close `pool`, which reopens when it is next reset."""
    _POOLS[pool] = env_name


def close_exclusive_pools(env_name: str | None = None) -> bool:
    """Close the pools of `env_name`, or all with None. Return whether any had an open instance."""
    pools = [pool for pool, name in _POOLS.items() if env_name in (None, name) and pool.is_open]
    for pool in pools:
        pool.close()
    return bool(pools)
