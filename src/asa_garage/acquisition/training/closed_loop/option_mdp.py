"""The MDP in which a closed-loop skill (an option) is trained on the task's own objective."""

import numpy as np
from gymnasium import spaces

from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.batch import Step
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.streams import ACTION_STREAM, split_keys
from asa_garage.policies.policy import Policy


class OptionMDP(BatchWrapper):
    """Ordinary episodes in which a step is one action of the option. It needs no state restore.

    When the option ends, the top policy decides. The rewards and discounts of its other skills,
    until it selects the option again, are added to the option's last step. A critic therefore
    values the states in which the option ends. Continuous actions are scaled to [-1, 1].

    Args:
        skill_env: The environment with the current skills.
        top_policy: Selects the option by the index `len(skill_env.skills)`.
        option_steps: The primitive steps of one use of the option.
        action_repeat: The primitive steps for which each action is repeated.
    """

    def __init__(
        self, skill_env: SkillEnv, top_policy: Policy, option_steps: int, action_repeat: int
    ) -> None:
        super().__init__(skill_env)
        self._skill_env, self._top_policy = skill_env, top_policy
        self._action_repeat, self._actions_per_use = action_repeat, option_steps // action_repeat
        size = skill_env.env.observation_size
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = skill_env.env.action_space
        self._action_scale = ActionScale.from_space(self.action_space)
        assert skill_env.max_steps is not None
        self.max_steps = min(skill_env.primitive_limit, skill_env.max_steps * self._actions_per_use)
        self._action_counts, self._decision_counts, self._keys = np.zeros(
            (3, self.lane_count), np.int64
        )

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self._action_counts[lanes], self._decision_counts[lanes], self._keys[lanes] = 0, 0, keys
        self._top_policy.begin(int(lanes.max()) + 1)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        env = self._skill_env
        if self._action_scale:
            actions = self._action_scale.to_actions(actions, np.float32)
        rewards, status, durations, discounted_rewards, discounts = env.repeat_actions(
            lanes, actions, self._action_repeat
        )
        self._action_counts[lanes] += 1
        has_option_ended = self._action_counts[lanes] % self._actions_per_use == 0
        rows = np.flatnonzero(has_option_ended & (status == 0))
        discounts[rows] *= env.objective.between_skills_discount
        while len(rows):
            self._decision_counts[lanes[rows]] += 1
            at_limit = self._decision_counts[lanes[rows]] >= env.max_steps
            if at_limit.any():
                status[rows[at_limit]] = env.truncate(lanes[rows[at_limit]])
            rows, skill_indices = self._select_other_skills(lanes, rows[~at_limit])
            if not len(rows):
                break
            step = env.step(lanes[rows], skill_indices)
            rewards[rows] += step.rewards
            discounted_rewards[rows] += discounts[rows] * step.discounted_rewards
            discounts[rows] *= step.discounts
            durations[rows] += step.durations
            status[rows] = step.status
            rows = rows[step.status == 0]
        return Step(rewards, status, durations, discounted_rewards, discounts)

    def _select_other_skills(
        self, lanes: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `rows` on which the top policy does not select the option, and its actions."""
        if not len(rows):
            return rows, np.zeros((0, 1), np.float32)
        lanes = lanes[rows]
        decision_keys = split_keys(self._keys[lanes], 0) + self._decision_counts[lanes]
        keys = split_keys(decision_keys, ACTION_STREAM)
        skill_indices = self._top_policy.act(lanes, self._skill_env.observe(lanes), keys)
        is_other = skill_indices[:, 0] < len(self._skill_env.skills)
        return rows[is_other], skill_indices[is_other]
