"""Load the agent of a snapshot, for every method, without loading TensorFlow."""

from typing import Any

from gymnasium import spaces

from asa_garage.algos.habs.agent import load_habs_agent
from asa_garage.algos.habs.variants import VARIANTS
from asa_garage.algos.stored_agents import load_flat_agent, load_hippo_agent, load_value_agent
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.effect_agent import EffectAgent
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.learners.value.learner import load_value_actor
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actor_records import check_actor
from asa_garage.policies.actors import Actor, NetworkActor
from asa_garage.policies.effect_hierarchy import EffectHierarchyActor
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.runs.config import Config
from asa_garage.runs.method_defaults import FLAT_VALUE_DEFAULTS
from asa_garage.runs.snapshots import wrap_snapshot_errors
from asa_garage.skills.skill import Skill
from asa_garage.tasks.task import Task


def load_agent(
    snapshot: dict[str, Any], task: Task, env: SkillEnv, config: Config, greedy: bool
) -> Agent:
    """Return the agent of the method that `config` names.

    Args:
        snapshot: The snapshot's content.
        task: The run's task, with its library.
        env: The result of `make_checked_env`.
        config: The run's settings.
        greedy: Take the most probable action instead of sampling.

    Raises:
        AsaError: If the stored state does not match the method or the environment.
    """
    method = config.method
    with wrap_snapshot_errors():
        arguments = snapshot["method"], env.env, env.objective
        if method == "flat":
            return load_flat_agent(*arguments, greedy)
        if method == "hippo":
            return load_hippo_agent(*arguments, config.hippo, greedy)
        if method in FLAT_VALUE_DEFAULTS:
            return load_value_agent(*arguments, config.value, method == "advantage", greedy)
        if method in VARIANTS:
            return load_habs_agent(*arguments, VARIANTS[method], config.habs, greedy)
    value_settings = config.value if config.top.learner == "dqn" else None
    return load_asa_agent(snapshot, task, env, greedy, value_settings)


def load_asa_agent(
    snapshot: dict[str, Any],
    task: Task,
    env: SkillEnv,
    greedy: bool,
    value_settings: ValueSettings | None = None,
) -> Agent:
    """Return ASA's agent, and give `env` the library and the added skills.

    `value_settings` are those of a top learner that is DQN. The rest is as in `load_agent`.
    """
    starting_skills = [*env.skills, *task.library]
    available = [*starting_skills, *task.spare_skills.values()]
    observation_size = env.env.observation_size
    with wrap_snapshot_errors():
        state = snapshot["method"]
        if state["effects"] and state["effects"]["accepted"]:
            effect_actor = load_effect_actor(snapshot, env.env, greedy)
            return EffectAgent.from_actor(effect_actor, env.env, env.objective, starting_skills)
        added_skills = [Skill.from_record(record, available) for record in state["new_skills"]]
        env.set_skills([*starting_skills, *added_skills])
        learner = state["learner"]
        actor: Actor
        if value_settings:
            actor = load_value_actor(learner, value_settings, False, greedy)
        elif architecture := learner.get("architecture"):
            actor = EncoderActor.from_weights(architecture, learner["policy"], greedy)
        else:
            actor = NetworkActor(pack_network(learner["policy"]), greedy=greedy)
        policy = Policy(actor, Normalizer.from_state(state["normalizer"], observation_size))
        policy.check_sizes(observation_size, len(env.skills), continuous=False)
    return Agent(env, policy, env.skill_names, env.objective.decision_discount)


def load_effect_actor(
    snapshot: dict[str, Any], env: BatchEnv, greedy: bool = False
) -> EffectHierarchyActor:
    """Return the effect skills and their top policy, from a snapshot of ASA that has any.

    Raises:
        ValueError: If they are corrupt, or do not fit the task's own `env`.
    """
    actor = EffectHierarchyActor.from_record(snapshot["method"]["effects"]["actor"], greedy)
    check_actor(actor, env.observation_size, spaces.flatdim(env.action_space), continuous=False)
    return actor
