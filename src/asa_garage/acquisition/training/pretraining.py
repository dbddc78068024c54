"""Train a starting skill from a reward function and a stop rule."""

from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl
from gymnasium import spaces

from asa_garage.acquisition.training.subrun import Subrun
from asa_garage.core.errors import UserCodeError
from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import (
    SUCCEEDED,
    TERMINATED,
    BatchEnv,
    Step,
    enumerate_discrete_actions,
)
from asa_garage.envs.wrapper import SubtaskWrapper
from asa_garage.hierarchy.calibration import calibrate
from asa_garage.hierarchy.garage_batches import make_env_spec
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.learners.factory import make_learner
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.streams import make_generator
from asa_garage.skills.heads import make_head
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import StopRule, Termination, Trace, extend_traces, start_traces


class RewardMDP(SubtaskWrapper):
    """`env` with the reward `reward(trace)`. It ends in success once `stop(trace)` is true."""

    def __init__(
        self, env: BatchEnv, reward: Callable[[Trace], float], stop: StopRule | None, max_steps: int
    ) -> None:
        super().__init__(env)
        self._reward, self._stop, self.max_steps = reward, stop, max_steps
        self.observation_space = spaces.Box(-np.inf, np.inf, (env.observation_size,))
        self.action_scale = ActionScale.from_space(env.action_space)
        self._traces: dict[int, Trace] = {}

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self._traces.update(zip(lanes.tolist(), start_traces(self.env, lanes), strict=True))

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        if self.action_scale:
            actions = self.action_scale.to_actions(actions)
        status = super().step(lanes, actions).status & ~SUCCEEDED
        traces = [self._traces[lane] for lane in lanes.tolist()]
        extend_traces(traces, self.env, lanes, actions)
        try:
            rewards = np.array([float(self._reward(trace)) for trace in traces])
            stopped = np.array([bool(self._stop and self._stop(trace)) for trace in traces])
        except Exception as error:
            raise UserCodeError("The skill's reward or stop rule", error) from error
        return Step(rewards, np.where(stopped, TERMINATED | SUCCEEDED, status))


def train_skill(
    name: str,
    env: Any,
    reward: Callable[[Trace], float],
    stop: StopRule | None = None,
    max_steps: int = 50,
    *,
    iterations: int = 40,
    batch_size: int = 2000,
    discount: float = 0.98,
    seed: int = 0,
) -> Skill:
    """Train a skill by TRPO, from the environment's own start states.

    The same arguments give the same skill, so a task's function may call this.

    Args:
        name: The skill's name.
        env: The environment, in any form that `Task` accepts.
        reward: Returns the reward to maximize. It is called with the trace after each step.
        stop: Returns whether the skill ends, in training and in use.
        max_steps: The skill's timeout, in primitive steps.
        iterations: The number of TRPO updates.
        batch_size: The primitive steps in each update's batch.
        discount: The discount per primitive step.
        seed: The seed of all randomness.

    Returns:
        A stochastic neural skill.

    Raises:
        UserCodeError: If `reward` or `stop` raises.
    """
    batch_env = as_batch_env(env)
    random_env = SkillEnv(
        batch_env, [Skill.random("random", 3)], Objective(max_steps=4 * max_steps)
    )
    normalizer = calibrate(random_env).normalizer
    mdp = RewardMDP(batch_env, reward, stop, max_steps)
    settings = TRPOSettings(entropy=0.0, novelty=0.0)
    spec = make_env_spec(mdp, normalizer)
    learner = make_learner("trpo", spec, (32, 32), settings, seed, discount)
    with (
        threadpoolctl.threadpool_limits(1),
        Subrun(mdp, learner, normalizer, discount, None, make_generator(seed, "skill")) as subrun,
    ):
        for _ in range(iterations):
            subrun.run_iteration(batch_size)
        network = subrun.network
    head = make_head(enumerate_discrete_actions(mdp.action_space), mdp.action_scale)
    return Skill(name, NeuralPolicy(network, normalizer, head), Termination(max_steps, stop))
