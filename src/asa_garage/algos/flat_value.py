"""The flat value-learning baselines: one value learner on primitive actions."""

from functools import partial
from typing import Any

import numpy as np

from asa_garage.algos.online import OnlineMethod, TransitionColumns
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.learners.value.advantage import AdvantageLearner
from asa_garage.learners.value.dqn import DoubleDQN
from asa_garage.learners.value.learner import LearnerFactory, ValueTransitions
from asa_garage.learners.value.segments import Segment, run_segment
from asa_garage.learners.value.settings import GreedyTestSettings, ValueSettings
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.frames import Frames
from asa_garage.policies.policy import Policy
from asa_garage.skills.heads import ActionValueHead
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import Termination

#: The primitive steps between calls of `learn`. Each call runs all the updates that are due.
SEGMENT_STEPS = 64
_SEGMENT_TERMINATION = Termination(SEGMENT_STEPS)
VALUE_LEARNERS: dict[str, LearnerFactory] = {"dqn": DoubleDQN, "advantage": AdvantageLearner}


class FlatValueLearning(OnlineMethod):
    """Trains one action-value learner on primitive actions.

    Args:
        env: The task's environment, with discrete actions.
        learner: `DoubleDQN`, `AdvantageLearner`, or another `ValueLearner` subclass.
        settings: The learner's hyperparameters.
        objective: Only its `max_steps` affects training.
        test: The greedy test episodes and the stopping rule.
        seed: Seeds all randomness.

    Raises:
        AsaError: If actions are not discrete, or episodes have no step limit.
    """

    def __init__(
        self,
        env: BatchEnv,
        learner: LearnerFactory = DoubleDQN,
        settings: ValueSettings | None = None,
        *,
        objective: Objective | None = None,
        test: GreedyTestSettings | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(env, objective, test, seed)
        sizes = env.observation_size, self.action_count
        self._make_learner = partial(learner, *sizes, settings or ValueSettings())
        self._reset_learners()

    def _reset_learners(self) -> None:
        self.learner = self._make_learner(make_generator(self.seed, "values"))
        self._rebuild_frames()

    def _rebuild_frames(self) -> None:
        self._frames = Frames.from_normalizer(self.normalizer)

    def _run_segment(
        self, key: int, step_budget: int, training: bool
    ) -> tuple[Segment, TransitionColumns]:
        learner = self.learner
        head = ActionValueHead(learner.radial, learner.exploration_rate * training)
        policy = NeuralPolicy(learner.network, self._frames, head)
        controller = policy.make_controller("flat", _SEGMENT_TERMINATION)
        segment = run_segment(self.env, controller, key, step_budget)
        observations, actions, rewards, _ = segment
        discounts = np.full(segment.step_count, learner.settings.discount)
        discounts[-1] *= not segment.terminated
        if training:
            inputs = self.normalizer(observations)
            learner.learn(ValueTransitions(inputs[:-1], actions, rewards, discounts, inputs[1:]))
        return segment, (observations[:-1], actions, rewards, np.ones_like(actions), discounts)

    def _get_diagnostics(self) -> dict[str, float]:
        return {"Value/Exploration": self.learner.exploration_rate}

    def make_agent(self, greedy: bool = False) -> Agent:
        env = PrimitiveEnv(self.env, self.objective)
        policy = Policy(self.learner.make_actor(greedy), self.normalizer)
        return Agent(env, policy, [], self.objective.decision_discount)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"schema": "flat_value", "learner": self.learner.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.learner.set_state(state["learner"])
