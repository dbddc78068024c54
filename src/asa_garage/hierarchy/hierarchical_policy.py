"""`HierarchicalPolicy`: a garage top policy together with the skills that it selects from."""

from typing import Any

import akro
import numpy as np
import tensorflow as tf
from garage import EnvSpec
from garage.np.policies import Policy as GaragePolicy

from asa_garage.core.errors import AsaError
from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.policies.actors import Actor, GarageActor, NetworkActor
from asa_garage.policies.garage_policies import extract_network, is_plain_mlp
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill


def make_garage_actor(policy: Any, greedy: bool = False) -> Actor:
    """Return an inference backend for a garage `policy`, whose session is the default one.

    Raises:
        AsaError: If actions are continuous and `policy` is not a default `GaussianMLPPolicy`.
    """
    if isinstance(policy, EncoderPolicy):
        return policy.make_actor(greedy)
    is_discrete = isinstance(policy.action_space, akro.Discrete)
    if is_plain_mlp(policy):
        return NetworkActor(extract_network(policy), gaussian=not is_discrete, greedy=greedy)
    if not is_discrete:
        raise AsaError("Continuous actions need a GaussianMLPPolicy with garage's default layers.")
    return GarageActor(policy, tf.compat.v1.get_default_session(), greedy)


class HierarchicalPolicy(GaragePolicy):
    """A garage policy for a `HierarchizedEnv`: its actions are indices into `skills`.

    Build it while the session of `top` is the default one. `ASA` replaces `top` to add a skill.

    Args:
        top: The garage top policy, or None under a learner that has none.
        env: The environment that holds the skills.
    """

    def __init__(self, top: Any, env: HierarchizedEnv) -> None:
        self.env = env
        self.set_top(top, tf.compat.v1.get_default_session())

    def set_top(self, top: Any, session: Any) -> None:
        """Replace the top policy by `top`, which lives in `session`.

        Raises:
            AsaError: If it does not have one action for each skill.
        """
        if top is not None and top.action_space.n != len(self.env.skills):
            raise AsaError(
                f"The top policy has {top.action_space.n} actions for {len(self.env.skills)} "
                "skills. Build it from the HierarchizedEnv's `spec`."
            )
        self.top, self._session = top, session

    @property
    def skills(self) -> list[Skill]:
        """The skills that the actions index."""
        return self.env.skills

    @property
    def name(self) -> str:
        """The policy's name."""
        return str(self.top.name)

    @property
    def env_spec(self) -> EnvSpec:
        """The observation and action spaces of the policy."""
        return self.env.spec

    def freeze(self, greedy: bool = False) -> Policy:
        """Return the top policy with its normalizer, to act on raw observations."""
        with self._session.as_default():
            return Policy(make_garage_actor(self.top, greedy), self.env.normalizer)

    def reset(self, do_resets: Any = None) -> None:
        """Reset the top policy's episode state."""
        with self._session.as_default():
            self.top.reset(do_resets)

    def get_action(self, observation: np.ndarray) -> tuple[int, dict[str, Any]]:
        """Return an action and its agent info for one observation."""
        skill_indices, info = self.get_actions([observation])
        return int(skill_indices[0]), {key: values[0] for key, values in info.items()}

    def get_actions(self, observations: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the actions and their agent infos for a batch of observations."""
        skill_indices, info = self.top.get_actions(observations)
        return np.atleast_1d(skill_indices), info

    def get_param_values(self) -> np.ndarray:
        """Return the policy's weights, as `set_param_values` takes them."""
        with self._session.as_default():
            return np.asarray(self.top.get_param_values())

    def set_param_values(self, params: np.ndarray) -> None:
        """Load weights from `get_param_values`."""
        with self._session.as_default():
            self.top.set_param_values(params)

    def __getstate__(self) -> dict[str, Any]:
        # A policy in a session of its own is pickled by its learner, which then reconnects it.
        is_shared = self._session is tf.compat.v1.get_default_session()
        return {"env": self.env, "top": self.top if is_shared else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._session = tf.compat.v1.get_default_session()
