"""`HierarchizedEnv`: the garage environment in which the top policy acts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from garage import Environment, EnvSpec, EnvStep, StepType

from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.adapters.profile import SuccessPredicate
from asa_garage.envs.batch import FIRST_LANE, SUCCEEDED, TERMINATED, make_action_validator
from asa_garage.hierarchy.fingerprint import Fingerprint
from asa_garage.hierarchy.garage_batches import make_env_spec
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.skills.skill import Skill


class HierarchizedEnv(Environment):
    """Each action runs a skill to its end. Observations are flattened and normalized.

    To garage this is a batch of one. `HierarchicalSampler` and `ASA` use all lanes of `batch`.

    Args:
        env: An environment, or a function that makes one.
        skills: The starting skills. With none, there is one for each primitive action.
        objective: The discounts and episode limits.
        success: `success(observation, info)`, tested after an episode's last step.
        limits: The limits that a `Task` states, so that an edit to them is detected.
        library: Skills that follow `skills`, and affect neither calibration nor the fingerprint.
        step_budget: The run's primitive steps, of which calibration takes at most a third; or 0.

    Attributes:
        batch: The batched environment, whose observations are raw.
        normalizer: The top policy's normalizer, through which garage sees observations.
    """

    def __init__(
        self,
        env: Any,
        skills: Sequence[Skill],
        objective: Objective | None = None,
        success: SuccessPredicate | None = None,
        limits: Mapping[str, int | None] | None = None,
        library: Sequence[Skill] = (),
        step_budget: int = 0,
    ) -> None:
        objective = objective or Objective()
        self.batch = SkillEnv(as_batch_env(env, success, objective.observe_text), skills, objective)
        self.fingerprint = Fingerprint(self.batch, limits, step_budget)
        self.calibration = self.fingerprint.calibration
        self.normalizer = self.calibration.normalizer
        self.starting_skills, self.library = [*self.batch.skills, *library], list(library)
        self.set_skills(self.starting_skills)
        self._decision_count = 0

    @property
    def skills(self) -> list[Skill]:
        """The current actions."""
        return self.batch.skills

    def set_skills(self, skills: Sequence[Skill]) -> None:
        """Replace the actions by `skills`, and update `spec`."""
        self.batch.set_skills(skills)
        self._spec = make_env_spec(self.batch, self.normalizer)

    @property
    def spec(self) -> EnvSpec:
        """The `EnvSpec` that garage algorithms read."""
        return self._spec

    @property
    def action_space(self) -> Any:
        """A discrete space with one action for each skill."""
        return self._spec.action_space

    @property
    def observation_space(self) -> Any:
        """The space of normalized observations."""
        return self._spec.observation_space

    @property
    def render_modes(self) -> list[str]:
        """The supported render modes."""
        return ["rgb_array"]

    def reset(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode, and return its first normalized observation and episode info."""
        # garage's `set_seed` and its workers seed NumPy's global generator.
        self.batch.reset(FIRST_LANE, np.random.randint(2**62, size=1, dtype=np.int64))
        self._decision_count = 0
        return self._observe(), {}

    def step(self, action: Any) -> EnvStep:
        """Run the skill with index `action` to its end, and return garage's `EnvStep`."""
        skill_index = make_action_validator(self.batch.action_space)(action)
        step = self.batch.step(FIRST_LANE, np.array([[skill_index]], np.float32))
        rewards, statuses, durations, discounted_rewards, discounts = step
        assert durations is not None and discounted_rewards is not None and discounts is not None
        self._decision_count += 1
        status = int(statuses[0])
        if not status and self._decision_count == self.batch.max_steps:
            status = int(self.batch.truncate(FIRST_LANE)[0])
        if status & TERMINATED:
            step_type = StepType.TERMINAL
        elif status:
            step_type = StepType.TIMEOUT
        else:
            step_type = StepType.FIRST if self._decision_count == 1 else StepType.MID
        is_final = step_type == StepType.TIMEOUT and self.batch.objective.time_limit == "end"
        info = {
            "success": bool(status & SUCCEEDED),
            "duration": durations[0],
            "discounted_reward": discounted_rewards[0],
            "discount": 0.0 if is_final else discounts[0],
        }
        return EnvStep(self._spec, skill_index, rewards[0], self._observe(), info, step_type)

    def _observe(self) -> np.ndarray:
        inputs = self.normalizer(self.batch.observe(FIRST_LANE))
        return inputs[0].reshape(self.observation_space.shape)

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """Return the current frame as an RGB array."""
        self._validate_render_mode(mode)
        return self.batch.render(0)

    def visualize(self) -> None:
        """Raise `NotImplementedError`, since there is no interactive view."""
        raise NotImplementedError("There is no live view. Use `asa eval RUN --video FILE`.")

    def close(self) -> None:
        """Release the environment's resources."""
        self.batch.close()

    def __del__(self) -> None:
        """Do nothing: garage would close `batch`, which a sampler or an agent may still use."""
