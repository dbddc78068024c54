"""The steps from a search or demonstrations to new skills and a top policy that uses them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from asa_garage.acquisition.acceptance import AcceptanceResult, Comparison
from asa_garage.acquisition.budget import AttemptBudget
from asa_garage.acquisition.search.cloning_result import CloningResult
from asa_garage.acquisition.search.guided_search import GuidedSearch
from asa_garage.acquisition.search.library_prior import find_library_prior
from asa_garage.acquisition.search.novelty import NoveltyGrid
from asa_garage.acquisition.search.prior_policy import PriorPolicy
from asa_garage.acquisition.search.segments import learn_segment_skills
from asa_garage.acquisition.search.solutions import Goal, Solution
from asa_garage.acquisition.search.walk import WalkScheduler
from asa_garage.core.errors import RestoreError
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.learners.logs import log_message
from asa_garage.numerics.network import get_layer_sizes, make_glorot_network
from asa_garage.numerics.streams import make_episode_keys
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.policy import Policy
from asa_garage.sampler.hierarchical import HierarchicalSampler
from asa_garage.skills.primitives import make_basic_actions

#: The initial budget is divided into about this many rounds. The search may stop after each.
_ROUND_COUNT, _ROUNDS_PER_LOG_MESSAGE = 16, 3
#: The search has converged when this fraction of a round's steps are on its solutions.
_CONVERGED_EFFICIENCY = 0.93
#: Past its initial budget, it continues while the solution rate rises by this factor.
_MIN_SPEEDUP = 1.1
#: The episodes of the acceptance test's first round, and of a second if that is inconclusive.
_TEST_EPISODES = (16, 64)
#: Test episodes are truncated at this multiple of the longest solution, because the current
#: policy would run to the time limit.
_TEST_TIMEOUT_FACTOR = 2
#: At most this fraction of `step_limit` is reserved for the test, which then has fewer episodes.
_MAX_TEST_FRACTION, _MIN_TEST_EPISODES = 0.2, 4
#: Library skills may be long and useless, so they share this many primitive steps per expansion.
_LIBRARY_QUOTA = 0.25


class SearchStage:
    """One attempt: `find_solutions`, then `train_candidate`, then `run_acceptance_test`.

    Demonstrations replace the first step. No step changes `top_policy` or the skills of `env`.

    Args:
        env: The environment with the current skills.
        top_policy: The current top policy. An MLP also initializes the prior policy.
        half_ranges: Half the range of each feature under random decisions, shape (D,).
        library: The indices of the library's skills in `env.skills`.
        hidden_sizes: The hidden layers of cloned skills, and of a prior that starts untrained.
        step_limit: The value of `env.steps_taken` by which the acceptance test should end.
        rng: The source of all randomness.
        sampler: If given, the search and the test run on its workers.

    Attributes:
        is_futile: Whether a step failed for a reason that would also make a later search fail.
    """

    def __init__(
        self,
        env: SkillEnv,
        top_policy: Policy,
        half_ranges: np.ndarray,
        library: range,
        hidden_sizes: Sequence[int],
        step_limit: int,
        rng: np.random.Generator,
        sampler: HierarchicalSampler | None = None,
    ) -> None:
        self._collect = sampler.collect if sampler else collect
        self._distribute = sampler.distribute if sampler else lambda env: env
        self._env, self._top_policy, self._half_ranges = env, top_policy, half_ranges
        self._library, self._hidden_sizes = library, hidden_sizes
        self._step_limit, self._rng = step_limit, rng
        self._prior_normalizer = top_policy.normalizer
        if isinstance(top_policy.actor, NetworkActor):
            self._prior_network = top_policy.actor.network
        else:
            layer_sizes = [top_policy.normalizer.output_size, *hidden_sizes, len(env.skills)]
            self._prior_network = make_glorot_network(layer_sizes, rng)
        self._quotas = {skill_index: _LIBRARY_QUOTA / len(library) for skill_index in library}
        self._walk_scheduler: WalkScheduler | None = None
        self._label_smoothing: float | None = None
        self.is_futile = False

    def load_library_prior(self, mostly_succeeds: bool) -> str | None:
        """Initialize the prior policy from a compatible library agent.

        Args:
            mostly_succeeds: Whether the library already solves most episodes. This enables random
                walks, which only help an agent to leave its loops.

        Returns:
            The agent's skill name, or None if no agent is compatible.
        """
        layer_sizes = get_layer_sizes(self._prior_network)[:-1]
        prior = find_library_prior(
            self._env, self._top_policy.normalizer, self._library, layer_sizes
        )
        if prior is None:
            return None
        self._prior_network, self._prior_normalizer = prior.network, prior.normalizer
        self._quotas[prior.skill_index] = 0
        self._walk_scheduler = WalkScheduler() if mostly_succeeds else None
        return self._env.skills[prior.skill_index].name

    def find_solutions(self, goal: Goal, budget: AttemptBudget) -> tuple[list[Solution], str]:
        """Search for trajectories that meet `goal`, within `budget`.

        Returns:
            The latest solutions, and a clause for the log that describes the outcome. There are
            no solutions if state restore is unavailable or proves wrong.
        """
        start_step = self._env.steps_taken
        try:
            self._env.verify_restore()
        except RestoreError as error:
            self.is_futile = True
            return [], f"it needs state restore. {str(error).rstrip('.')}"
        try:
            return self._run_search(goal, budget, start_step)
        except RestoreError as error:
            return [], f"its solutions are discarded. {str(error).rstrip('.')}"

    def train_candidate(
        self, solutions: Sequence[Solution], max_skills: int, make_name: Callable[[], str]
    ) -> CloningResult | None:
        """Clone new skills and a top policy from solutions. No environment step is taken.

        Args:
            solutions: At least one solution, from `find_solutions` or from demonstrations.
            max_skills: The most new skills to make.
            make_name: Returns an unused skill name.

        Returns:
            The untested candidate, or None if the solutions have nothing worth cloning.
        """
        is_complete = all(solution.is_complete for solution in solutions)
        # If the current skills reach a first reward, the learner will find it too. A clone of
        # that prefix would only keep the learner from the later rewards.
        if not is_complete and any(solution.uses_only_skills for solution in solutions):
            self.is_futile = True
            return None
        skills, observations, skill_indices = learn_segment_skills(
            solutions,
            self._env,
            self._top_policy.normalizer,
            max_skills,
            make_name,
            self._hidden_sizes,
            self._rng,
        )
        if not len(skill_indices):
            return None
        clone = self._make_prior_policy(len(self._env.skills) + len(skills))
        clone.label_smoothing = self._label_smoothing or clone.label_smoothing
        clone.fit(observations, skill_indices)
        return CloningResult(
            skills,
            clone.network,
            clone.normalizer,
            observations,
            skill_indices,
            is_complete,
            max_solution_steps=max(solution.primitive_steps for solution in solutions),
        )

    def run_acceptance_test(self, result: CloningResult) -> AcceptanceResult:
        """Compare the cloned policy and skills with the current ones, on paired episodes.

        An inconclusive round is followed by another only if that fits within `step_limit`.
        """
        env, timeout = self._env, self._get_test_timeout(result.max_solution_steps)
        control_env = env.with_skills(env.skills)
        treatment_env = env.with_skills([*env.skills, *result.skills])
        treatment_policy = Policy(NetworkActor(result.network), result.normalizer)
        rounds = [(episode_count, timeout) for episode_count in _TEST_EPISODES]
        if timeout < env.primitive_limit:
            # If each step has a cost, truncation hides part of the cost of failure.
            rounds.append((_TEST_EPISODES[0], env.primitive_limit))
        comparison = None
        for episode_count, max_steps in rounds:
            max_episodes = (self._step_limit - env.steps_taken) // (2 * max_steps)
            if comparison and (comparison.is_significant or max_episodes < _TEST_EPISODES[0]):
                break
            control_env.primitive_limit = treatment_env.primitive_limit = max_steps
            keys = make_episode_keys(
                self._rng, min(episode_count, max(max_episodes, _MIN_TEST_EPISODES))
            )
            treatment = self._collect(treatment_env, treatment_policy, keys)
            control = self._collect(control_env, self._top_policy, keys)
            comparison = Comparison.from_episodes(treatment, control)
            if max_steps < env.primitive_limit and not (
                treatment.terminated.all() and control.terminated.all()
            ):
                comparison = replace(comparison, truncated_at=max_steps)
        assert comparison is not None
        return AcceptanceResult(comparison, is_clone_accepted(comparison, bool(result.skills)))

    def _make_prior_policy(self, skill_count: int) -> PriorPolicy:
        network, normalizer = self._prior_network, self._prior_normalizer
        return PriorPolicy(network, normalizer, len(self._env.skills), skill_count, self._rng)

    def _make_search(self, goal: Goal, actions: np.ndarray) -> GuidedSearch:
        return GuidedSearch(
            self._env,
            NoveltyGrid(self._top_policy.normalizer, self._half_ranges),
            actions,
            self._make_prior_policy,
            goal,
            self._quotas,
            self._walk_scheduler,
            self._distribute,
            self._rng,
        )

    def _run_search(
        self, goal: Goal, budget: AttemptBudget, start_step: int
    ) -> tuple[list[Solution], str]:
        env = self._env
        search = self._make_search(goal, make_basic_actions(env.env.action_space))
        solved_counts, efficiency = [0], 0.0
        while (steps_used := env.steps_taken - start_step) < budget.max_steps:
            if search.is_irreproducible:
                self.is_futile = True
                count = search.irreproducible_count
                return [], f"{count} of its solutions were not reproducible under other noise"
            if efficiency > _CONVERGED_EFFICIENCY or (
                steps_used >= budget.initial_steps and not _is_speeding_up(solved_counts)
            ):
                break
            reserved_steps = min(
                self._estimate_test_steps(search.solutions), _MAX_TEST_FRACTION * self._step_limit
            )
            if env.steps_taken + reserved_steps >= self._step_limit:
                break
            previous_solution_steps = search.solution_steps
            search.run(min(budget.initial_steps // _ROUND_COUNT + 1, budget.max_steps - steps_used))
            solved_counts.append(search.solved_count)
            round_steps = env.steps_taken - start_step - steps_used
            efficiency = (search.solution_steps - previous_solution_steps) / round_steps
            if len(solved_counts) % _ROUNDS_PER_LOG_MESSAGE == 0:
                log_message(
                    f"Searching, at {env.steps_taken:,} steps. "
                    f"Trajectories that meet the search goal: {search.solved_count:,}."
                )
        prior, solutions = search.prior_policy, list(search.solutions)
        self._prior_network, self._prior_normalizer = prior.network, prior.normalizer
        self._label_smoothing = prior.label_smoothing
        if any(each.uses_multistep_skills and not each.is_complete for each in solutions):
            steps = 2 * budget.initial_steps // _ROUND_COUNT
            solutions += self._search_without_primitives(solutions, goal, steps)
        return solutions, _describe_solutions(search.solved_count, search.solutions, goal)

    def _search_without_primitives(
        self, solutions: Sequence[Solution], goal: Goal, steps: int
    ) -> list[Solution]:
        """Search with the current skills only, unless one of `solutions` already needs no others.

        The prior copies the first solution's primitive actions, whether or not they are needed.
        """
        if any(solution.uses_only_skills for solution in solutions):
            return []
        search = self._make_search(goal, make_basic_actions(self._env.env.action_space)[:0])
        search.run(steps)
        return list(search.solutions)

    def _get_test_timeout(self, max_solution_steps: int) -> int:
        return min(_TEST_TIMEOUT_FACTOR * max_solution_steps, self._env.primitive_limit)

    def _estimate_test_steps(self, solutions: Sequence[Solution]) -> int:
        """Return the cost of the first test round, if only the clone solves its episodes."""
        lengths = [solution.primitive_steps for solution in solutions] or [0]
        return int(_TEST_EPISODES[0] * (np.mean(lengths) + self._get_test_timeout(max(lengths))))


def is_clone_accepted(comparison: Comparison, adds_skills: bool) -> bool:
    """Return whether a cloned policy should replace the top policy.

    One that adds skills must be significantly better. One that adds none must be better by one
    standard error, or have a higher return and an objective that is not worse by as much.
    """
    difference, error = comparison.mean_difference, comparison.standard_error
    treatment_return, control_return = comparison.mean_returns
    is_better = difference > error or (difference > -error and treatment_return > control_return)
    return comparison.is_significant or (not adds_skills and is_better)


def _describe_solutions(total_count: int, latest: Sequence[Solution], goal: Goal) -> str:
    """Return a clause with the search's results. A solution need not be a successful episode."""
    text = f"it found {total_count:,} trajectories to {goal}"
    complete_count = sum(solution.is_complete for solution in latest)
    suffix = f", and {complete_count:,} of the last {len(latest):,} end their episode"
    return text + suffix if latest else text


def _is_speeding_up(solved_counts: Sequence[int]) -> bool:
    """Compare the solutions of the last third of the rounds with those of the third before."""
    window, per_round = max(1, len(solved_counts) // 3), np.diff(solved_counts)
    return bool(per_round[-window:].sum() > _MIN_SPEEDUP * per_round[-2 * window : -window].sum())
