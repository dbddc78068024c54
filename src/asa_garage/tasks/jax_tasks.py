"""Build a task from the id of a gymnax or Craftax environment. JAX loads only when one is used."""

import importlib.util
from functools import cache, partial
from typing import Any

from asa_garage.core.errors import AsaError, make_unknown_name_error
from asa_garage.tasks.task import Task

JAX_LIBRARIES = ("craftax", "gymnax")
_CRAFTAX_IDS = ("Craftax-Classic-Symbolic-v1", "Craftax-Symbolic-v1")


def make_jax_task(library: str, env_id: str) -> Task:
    """Return a task with no skills for `env_id` of `library`, which is one of `JAX_LIBRARIES`.

    Raises:
        AsaError: If the library is not installed, or has no such id.
    """
    if importlib.util.find_spec(library) is None:
        raise AsaError(
            f"{library}:{env_id} needs the package {library}. Install asa-garage[{library}]."
        )
    from asa_garage.envs.adapters.jax_env import JaxEnv

    if library == "gymnax":
        from gymnax import registered_envs

        if env_id not in registered_envs:
            raise make_unknown_name_error("gymnax id", env_id, registered_envs)
        return Task(partial(JaxEnv, partial(_make_gymnax_env, env_id)))
    if env_id not in _CRAFTAX_IDS:
        raise make_unknown_name_error("Craftax id", env_id, _CRAFTAX_IDS)
    if "Classic" in env_id:
        from craftax.craftax_classic import constants
    else:
        from craftax.craftax import constants
    make = partial(_make_craftax_env, env_id)
    action_names = [action.name.lower() for action in constants.Action]
    return Task(partial(JaxEnv, make, int(make()[1].max_timesteps), action_names))


def _make_gymnax_env(env_id: str) -> tuple[Any, Any]:
    import gymnax

    env, params = gymnax.make(env_id)
    return env, params


@cache
def _make_craftax_env(env_id: str) -> tuple[Any, Any]:
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name(env_id, auto_reset=False)
    return env, env.default_params
