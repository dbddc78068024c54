"""Make one skill of a complete agent, for a higher level (thesis chapter 6) or another task."""

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.hierarchy.evaluation import Agent, make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import UNLIMITED
from asa_garage.skills.agent_policy import AgentPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import MAX_STEPS, StopRule, Termination

_PROBE_EPISODES = 16
#: The default timeout is this multiple of the steps that the agent usually needs.
_TIMEOUT_FACTOR = 2


def make_agent_skill(
    agent: Agent,
    name: str,
    max_decisions: int | None = None,
    stop: StopRule | None = None,
    max_steps: int | None = None,
) -> Skill:
    """Return `agent`, with its skills, as one skill.

    Args:
        agent: The agent.
        name: The skill's name.
        max_decisions: The timeout in decisions.
        stop: Tested after each decision. The actions of its trace are names of skills.
        max_steps: The timeout in primitive steps. With neither timeout given, a few episodes
            measure how many steps the agent needs.

    Raises:
        AsaError: If `max_decisions` is below 1.
    """
    if max_decisions is not None and max_decisions < 1:
        raise AsaError(f"Skill {name!r} needs a max_decisions of 1 or more, got {max_decisions}.")
    if max_steps is None:
        max_steps = MAX_STEPS if max_decisions else _measure_timeout(agent)
    env, max_decisions = agent.primitive_env, min(max_decisions or UNLIMITED, UNLIMITED)
    policy = AgentPolicy(agent.policy, agent.skills, env.observation_size, max_decisions)
    return Skill(name, policy, Termination(max_steps, stop)).made_for(env)


def _measure_timeout(agent: Agent) -> int:
    """Return enough steps for the agent's successes, or with none for its longest episode."""
    keys = make_evaluation_keys(_PROBE_EPISODES, seed=0)
    batch = collect(agent.env, agent.policy, keys, keep_observations=False)
    steps = batch.sum_by_episode(batch.durations)
    timeout = steps.max()
    if batch.succeeded.any():
        timeout = _TIMEOUT_FACTOR * np.quantile(steps[batch.succeeded], 0.9)
    return min(int(timeout), MAX_STEPS)
