"""Initialize a search's prior from a library agent, so that only the differences are learned."""

from typing import NamedTuple

import numpy as np

from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import get_layer_sizes, pack_network, unpack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.encoder_selection import list_members
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.agent_policy import AgentPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.text_view import TextView, make_text_view

#: The logit of each skill that the agent did not have.
_UNKNOWN_SKILL_LOGIT = -5


class LibraryPrior(NamedTuple):
    """The top policy of the agent at `skill_index`, with one output for each current skill."""

    skill_index: int
    network: np.ndarray
    normalizer: Normalizer


def find_library_prior(
    env: SkillEnv, normalizer: Normalizer, library: range, layer_sizes: list[int]
) -> LibraryPrior | None:
    """Find the last library agent whose network can initialize the top policy.

    Args:
        env: The environment. It must have every skill that the agent uses.
        normalizer: The top policy's normalizer. The agent's must one-hot encode the same features.
        library: The indices of the library's skills in `env.skills`.
        layer_sizes: The top policy's input and hidden sizes, which the agent's must equal.

    Returns:
        The agent's top policy with its outputs reindexed, or None if no agent is compatible.
    """
    for skill_index in reversed(library):
        agent = env.skills[skill_index].policy
        if not (isinstance(agent, AgentPolicy) and isinstance(agent.policy.actor, NetworkActor)):
            continue
        network, agent_normalizer = agent.policy.actor.network, agent.policy.normalizer
        if view := make_text_view(env.skills[skill_index].structure, env.env):
            network, agent_normalizer = _convert_inputs(network, agent_normalizer, view, normalizer)
        output_indices = [_find_skill_index(skill, env) for skill in agent.skills]
        if (
            output_indices
            and None not in output_indices
            and np.array_equal(agent_normalizer.numeric_indices, normalizer.numeric_indices)
            and get_layer_sizes(network)[:-1] == layer_sizes
        ):
            *hidden_layers, kernel, bias = unpack_network(network)
            output_layer = np.zeros((len(kernel) + 1, len(env.skills)))
            output_layer[-1] = _UNKNOWN_SKILL_LOGIT
            output_layer[:, np.array(output_indices)] = np.vstack([kernel, bias])
            network = pack_network([*hidden_layers, output_layer[:-1], output_layer[-1]])
            return LibraryPrior(skill_index, network, agent_normalizer)
    return None


def _convert_inputs(
    network: np.ndarray, normalizer: Normalizer, view: TextView, top_normalizer: Normalizer
) -> tuple[np.ndarray, Normalizer]:
    """Convert a network and its normalizer from the features of `view` to those of `view.env`.

    A text that only `view` has is fixed at its mean. A new one gets zero weights.
    """
    ranges = {name: part for name, _, part in list_members(view.observation_space)}
    sources = np.full(view.env.observation_size, -1)
    for name, _, part in list_members(view.env.observation_space):
        if name in ranges:
            sources[part] = np.arange(ranges[name].start, ranges[name].stop)
    is_shared, categorical = sources >= 0, normalizer.categorical
    converted = Normalizer(
        np.where(is_shared, normalizer.shift[sources], top_normalizer.shift),
        np.where(is_shared, normalizer.scale[sources], top_normalizer.scale),
        None if categorical is None else is_shared & categorical[sources],
    )
    kernel, *other_weights = unpack_network(network)
    old_numeric, numeric_sources = normalizer.numeric_indices, sources[converted.numeric_indices]
    numeric_rows = kernel[np.searchsorted(old_numeric, numeric_sources)]
    numeric_rows[numeric_sources < 0] = 0
    kernel = np.vstack([numeric_rows, kernel[len(old_numeric) :]])
    return pack_network([kernel, *other_weights]), converted


def _find_skill_index(skill: Skill, env: SkillEnv) -> int | None:
    matches = (index for index, other in enumerate(env.skills) if other.is_equivalent_to(skill))
    return next(matches, None)
