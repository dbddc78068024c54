"""`HABS`: a top policy over abstract states, and subpolicies that specialize in behaviors."""

from typing import Any, NamedTuple

import numpy as np

from asa_garage.algos.flat_value import VALUE_LEARNERS
from asa_garage.algos.habs.agent import (
    load_habs_agent,
    make_abstraction,
    make_termination,
    should_construct_states,
)
from asa_garage.algos.habs.classifier import normalize_vectors
from asa_garage.algos.habs.position import PositionValidator, check_position
from asa_garage.algos.habs.settings import HABSSettings
from asa_garage.algos.habs.variants import RELATIVE, Variant
from asa_garage.algos.habs.views import ObservationLayout, make_top_view
from asa_garage.algos.online import OnlineMethod, TransitionColumns
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import FIRST_LANE, BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.learners.value.learner import ValueTransitions
from asa_garage.learners.value.segments import Segment, run_segment
from asa_garage.learners.value.settings import GreedyTestSettings
from asa_garage.numerics.streams import ACTION_STREAM, make_generator, split_key
from asa_garage.skills.heads import ActionValueHead
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.skill import Skill

#: Once an episode has terminated, positions must cover this fraction of their declared bounds to
#: keep them. With less, a path to the goal would cross too few constructed states.
_MIN_POSITION_COVERAGE = 0.5


class Decision(NamedTuple):
    """One choice of the top policy, and the segment that the chosen subpolicy then ran."""

    state: int
    top_inputs: np.ndarray
    subpolicy_index: int
    segment: Segment


class HABS(OnlineMethod):
    """Hierarchical Assignment of Behaviours to Subpolicies.

    docs/habs.md specifies the algorithm, and marks the rules that are not from the source.

    Args:
        env: The task's environment, with discrete actions and a position in its observations.
        variant: The choice of components, usually one of `VARIANTS`.
        settings: The hyperparameters.
        objective: Only its `max_steps` affects training.
        test: The greedy test episodes and the stopping rule.
        seed: Seeds all randomness.

    Raises:
        AsaError: If actions are not discrete, episodes have no step limit, or `settings.position`
            or `settings.boxes` is invalid.
    """

    def __init__(
        self,
        env: BatchEnv,
        variant: Variant = RELATIVE,
        settings: HABSSettings | None = None,
        *,
        objective: Objective | None = None,
        test: GreedyTestSettings | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(env, objective, test, seed)
        self.variant = variant
        self.settings = settings = settings or HABSSettings()
        check_position(settings.position, env.observation_space)
        self._position_validator = (
            PositionValidator(settings.position) if should_construct_states(settings) else None
        )
        self._termination = make_termination(variant, settings)
        self._reset_learners()

    def _reset_learners(self) -> None:
        settings, input_size = self.settings, self.env.observation_size
        top_settings, subpolicy_settings = settings.top, settings.sub
        self.abstraction = make_abstraction(settings, self.normalizer)
        if should_construct_states(settings):
            # Transitions from outdated abstract states have large errors, so prioritized replay
            # would oversample them.
            uniform_replay = {"priority_exponent": 0.0}
            top_settings = top_settings.model_copy(update=uniform_replay)
            subpolicy_settings = subpolicy_settings.model_copy(update=uniform_replay)
        make_learner, rng = VALUE_LEARNERS[settings.learner], make_generator(self.seed, "values")
        self.top_learner = make_learner(input_size, settings.subpolicies, top_settings, rng)
        self.subpolicy_learners = [
            make_learner(input_size, self.action_count, subpolicy_settings, rng)
            for _ in range(settings.subpolicies)
        ]
        self.classifier = self.variant.classifier(
            settings.subpolicies, len(settings.position), settings.classifier_rate, rng
        )
        self._rebuild_frames()

    def _rebuild_frames(self) -> None:
        layout = ObservationLayout(self.settings.position, self.normalizer)
        self.frames = self.variant.frames(layout, self.abstraction)
        self.top_view = make_top_view(layout, self.abstraction)

    def _record_episode(self, episode: TransitionBatch) -> None:
        super()._record_episode(episode)
        if episode.terminated[0] and should_construct_states(self.settings):
            self._normalizer_fitter.min_coverage[self.settings.position] = _MIN_POSITION_COVERAGE
        validator = self._position_validator
        if validator and validator.check_observations(np.concatenate(self._episode_observations)):
            self._position_validator = None

    def _run_segment(
        self, key: int, step_budget: int, training: bool
    ) -> tuple[Segment, TransitionColumns]:
        if self._episode_observations:
            observations = self._episode_observations[-1][-1:]
        else:
            observations = self.env.observe(FIRST_LANE)
            positions = observations[:, self.settings.position]
            if training and self.abstraction.record_positions(positions):
                self._rebuild_frames()
        state = self.frames.find_state(observations[0])
        top_inputs = self.top_view.normalize(observations[0], state)
        index = self.top_learner.select_action(
            top_inputs, self.top_learner.exploration_rate * training, split_key(key, ACTION_STREAM)
        )
        learner = self.subpolicy_learners[index]
        head = ActionValueHead(learner.radial, learner.exploration_rate * training)
        subpolicy = NeuralPolicy(learner.network, self.frames, head)
        controller = subpolicy.make_controller("subpolicy", self._termination)
        segment = run_segment(self.env, controller, key, step_budget)
        decision, reward = Decision(state, top_inputs, index, segment), segment.rewards.sum()
        if training:
            assigned_index = self._classify_behavior(decision)
            self._update_subpolicies(decision, assigned_index)
            self._update_abstraction(decision, assigned_index)
            self._update_top_policy(decision, reward)
        discount = self.settings.top.discount
        return segment, (observations, [index], [reward], [segment.step_count], [discount])

    def _classify_behavior(self, decision: Decision) -> int | None:
        """Return the subpolicy that the segment's behavior is assigned to, or None for none."""
        state, _, subpolicy_index, segment = decision
        first, last = segment.observations[0], segment.observations[-1]
        position_indices = self.settings.position
        if self.frames.find_state(last) != state:
            behavior = self.abstraction.compute_exit_direction(state, last[position_indices])
        elif segment.terminated:
            # Otherwise no subpolicy would be rewarded for reaching a goal inside a state.
            behavior = normalize_vectors((last - first)[position_indices])
        else:
            return None
        if not behavior.any():
            return None
        return self.classifier.assign_behavior(behavior, subpolicy_index)

    def _update_subpolicies(self, decision: Decision, assigned_index: int | None) -> None:
        segment = decision.segment
        inputs = self.frames.normalize(segment.observations, decision.state)
        is_terminal = assigned_index is not None or self.variant.penalizes_timeouts
        discounts = np.full(segment.step_count, self.settings.sub.discount)
        discounts[-1] *= not is_terminal
        shared_steps = self.variant.shared_steps
        for index, learner in enumerate(self.subpolicy_learners):
            steps = slice(None) if index == decision.subpolicy_index else shared_steps
            if range(segment.step_count)[steps]:
                rewards = np.zeros(segment.step_count)
                penalty = -self.settings.punishment * is_terminal
                rewards[-1] = 1 if index == assigned_index else penalty
                columns = (inputs[:-1], segment.actions, rewards, discounts, inputs[1:])
                learner.learn(ValueTransitions(*(column[steps] for column in columns)))

    def _update_abstraction(self, decision: Decision, assigned_index: int | None) -> None:
        state, _, subpolicy_index, segment = decision
        positions = segment.observations[:, self.settings.position]
        exited = assigned_index == subpolicy_index
        is_informative = (exited or assigned_index is None) and not segment.status
        was_split = is_informative and self.abstraction.record_outcome(
            state, subpolicy_index, positions, exited
        )
        if self.abstraction.record_positions(positions) or was_split:
            self._rebuild_frames()

    def _update_top_policy(self, decision: Decision, reward: float) -> None:
        # The discount is per decision. One per primitive step would make it almost free to cross
        # a boundary back and forth.
        discount = 0.0 if decision.segment.terminated else self.settings.top.discount
        last = decision.segment.observations[-1]
        self.top_learner.learn(
            ValueTransitions(
                inputs=decision.top_inputs[None],
                actions=np.array([decision.subpolicy_index]),
                rewards=np.array([reward]),
                discounts=np.array([discount]),
                next_inputs=self.top_view.normalize(last, self.frames.find_state(last))[None],
            )
        )

    def _get_diagnostics(self) -> dict[str, float]:
        return {
            "HABS/AbstractStates": len(self.abstraction.lows),
            "HABS/Behaviours": int(np.count_nonzero(self.classifier.assignment_counts)),
            "HABS/TopExploration": self.top_learner.exploration_rate,
        }

    def export_skills(self, greedy: bool = True) -> list[Skill]:
        """Return frozen, serializable copies of the subpolicies, as skills for ASA.

        Args:
            greedy: If False, each skill keeps its current exploration rate.

        Raises:
            AsaError: If no abstract state has been constructed yet.
        """
        return list(self.make_agent(greedy).skills)

    def make_agent(self, greedy: bool = False) -> Agent:
        return load_habs_agent(
            self.get_state(), self.env, self.objective, self.variant, self.settings, greedy
        )

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "schema": "habs",
            "top_learner": self.top_learner.get_state(),
            "subpolicy_learners": [learner.get_state() for learner in self.subpolicy_learners],
            "classifier": self.classifier.get_state(),
            "abstraction": self.abstraction.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._position_validator = None
        self.top_learner.set_state(state["top_learner"])
        learner_states = state["subpolicy_learners"]
        for learner, learner_state in zip(self.subpolicy_learners, learner_states, strict=True):
            learner.set_state(learner_state)
        self.classifier.set_state(state["classifier"])
        self.abstraction.set_state(state["abstraction"])
        self._rebuild_frames()
