"""Solve successive episodes by search, under a prior policy cloned from the solutions so far.

The method follows policy-guided width-based planning (Junyent et al., 2019).
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from asa_garage.acquisition.search.demonstrations import index_fixed_action_skills
from asa_garage.acquisition.search.novelty import NoveltyGrid
from asa_garage.acquisition.search.prior_policy import PriorPolicy
from asa_garage.acquisition.search.shortening import shorten_path
from asa_garage.acquisition.search.solutions import NO_SKILL, Goal, Solution
from asa_garage.acquisition.search.tree import Edge, Node, SearchTree
from asa_garage.acquisition.search.tree_budget import TreeBudget
from asa_garage.acquisition.search.walk import RandomWalk, WalkScheduler
from asa_garage.envs.batch import decode_actions
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.streams import make_episode_keys
from asa_garage.skills.skill import Skill

#: Trees are expanded in parallel: one more for every few solutions, up to a limit.
_SOLUTIONS_PER_TREE, _MAX_TREES = 4, 16
#: Memory limits: the nodes of all trees, and the observation values that they hold.
_MAX_NODES, _MAX_OBSERVATION_VALUES = 50_000, 2**26
#: After this many consecutive solutions are reproduced under other noise, the rest are not checked.
_REQUIRED_REPRODUCTIONS = 4
#: The search stops once this many solutions, and at least half of all, were not reproducible.
_MAX_IRREPRODUCIBLE = 6
#: While solutions are being shortened, only this fraction of their steps, the latest, is cloned.
_RECENT_FRACTION = 1 / 3
#: Such a prior has no loops to leave, and each random decision costs steps.
_SHORTENING_LABEL_SMOOTHING = 0.005
#: Along one path the state is saved at this interval of decisions, which bounds a restore's replay.
_SNAPSHOT_INTERVAL = 6


class GuidedSearch:
    """Best-first search over the current skills and the primitive actions that they lack.

    Args:
        env: The environment with the current skills. It must support state restore.
        grid: Measures novelty.
        actions: Primitive action rows, shape (K, A). Those that are already a skill are skipped.
        make_prior_policy: Returns the initial prior, given its number of outputs.
        goal: The condition that a solution meets.
        quotas: By skill index, the most primitive steps that the skill may take per expansion.
        walk_scheduler: If given, some episodes are searched by a `RandomWalk`.
        distribute: Returns an environment whose lanes may run in workers.
        rng: The source of all randomness.

    Attributes:
        prior_policy: The prior, which is updated after each solution.
        solutions: The latest solutions, as many as the prior trains on.
        solved_count: The number of episodes solved.
        irreproducible_count: The number of solutions that failed under other noise.
        solution_steps: The total primitive steps of all solutions.
    """

    def __init__(
        self,
        env: SkillEnv,
        grid: NoveltyGrid,
        actions: np.ndarray,
        make_prior_policy: Callable[[int], PriorPolicy],
        goal: Goal,
        quotas: Mapping[int, float],
        walk_scheduler: WalkScheduler | None,
        distribute: Callable[[SkillEnv], SkillEnv],
        rng: np.random.Generator,
    ) -> None:
        self._grid, self._goal, self._rng = grid, goal, rng
        self._quotas, self._walk_scheduler = quotas, walk_scheduler
        space, available = env.env.action_space, index_fixed_action_skills(env)
        missing = [index for index, row in enumerate(actions) if row.tobytes() not in available]
        primitive_skills = [
            Skill.from_actions(f"(primitive {index})", decode_actions(space, actions[[index]]))
            for index in missing
        ]
        self._env = distribute(env.with_skills([*env.skills, *primitive_skills]))
        self._skill_count = len(env.skills)
        #: By skill index: the action row of a primitive skill, or zeros.
        self._actions = np.concatenate(
            [np.zeros((self._skill_count, env.env.action_size), np.float32), actions[missing]]
        )
        self._max_nodes = min(_MAX_NODES, _MAX_OBSERVATION_VALUES // env.env.observation_size)
        self._trees: list[SearchTree] = []
        #: The node whose state each lane is in, which needs no restore.
        self._current_nodes: list[Node] = []
        #: Each lane's decisions since its state was saved or restored.
        self._decisions_since_save = np.zeros(_MAX_TREES, np.int64)
        #: The expansions after which each tree is rerooted, or None if it has been.
        self._reroot_thresholds: list[float | None] = []
        self._budgets = {is_rerooted: TreeBudget(self._max_nodes) for is_rerooted in (False, True)}
        self._consecutive_reproductions = self._stored_examples = self._total_examples = 0
        self.prior_policy = make_prior_policy(len(self._env.skills))
        self.solutions: deque[Solution] = deque()
        self.solved_count = self.irreproducible_count = self.solution_steps = 0

    @property
    def is_irreproducible(self) -> bool:
        """Whether so many solutions depended on noise that the search is useless."""
        return self.irreproducible_count >= max(_MAX_IRREPRODUCIBLE, self.solved_count)

    def run(self, steps: int) -> None:
        """Search for about `steps` primitive steps, or until `is_irreproducible`."""
        env, step_limit = self._env, self._env.steps_taken + steps
        while env.steps_taken < step_limit and not self.is_irreproducible:
            tree_count = 1 + self.solved_count // _SOLUTIONS_PER_TREE
            while len(self._trees) < min(_MAX_TREES, env.lane_count, tree_count):
                self._start_episode(len(self._trees))
            self._expand_trees()

    def _start_episode(self, lane: int) -> None:
        env, lanes, keys = self._env, np.array([lane]), make_episode_keys(self._rng, 1)
        env.reset(lanes, keys)
        root = Node(None, 0, env.observe(lanes)[0], 0, 0.0, env.save(lanes)[0])
        self._current_nodes[lane : lane + 1] = [root]
        if self._walk_scheduler and self._rng.random() < self._walk_scheduler.walk_probability:
            self._set_tree(lane, RandomWalk(self._grid, root, self._quotas, self._rng), np.inf)
            return
        # A solution found by backtracking has no mistakes, so it shows no recovery from one. Every
        # other tree is therefore rerooted partway at its deepest node, mistakes included.
        threshold = np.inf
        if lane % 2 == 1:
            threshold = 2 * self._rng.random() * self._budgets[False].median_cost
        self._set_tree(lane, SearchTree(self._grid, root, self._quotas), threshold)

    def _set_tree(self, lane: int, tree: SearchTree, reroot_threshold: float | None) -> None:
        root = tree.deepest_node
        surprisals = self.prior_policy.compute_surprisals(root.observation[None])
        tree.add_node(root, 0.0, surprisals[0])
        self._trees[lane : lane + 1] = [tree]
        self._reroot_thresholds[lane : lane + 1] = [reroot_threshold]

    def _expand_trees(self) -> None:
        """Expand the cheapest edge of each tree."""
        env, lanes = self._env, np.arange(len(self._trees))
        edges = [self._pop_edge(lane) for lane in range(len(lanes))]
        self._restore_nodes([edge[0] for edge in edges])
        step = env.step(lanes, np.array([[edge[1]] for edge in edges], np.float32))
        assert step.durations is not None
        observations, states = env.observe(lanes), env.save_lazily(lanes)
        outcomes = zip(
            step.rewards.tolist(),
            step.durations.tolist(),
            step.status.tolist(),
            self.prior_policy.compute_surprisals(observations),
            strict=True,
        )
        for lane, (reward, duration, status, surprisals) in enumerate(outcomes):
            (parent, skill_index, edge_cost), tree = edges[lane], self._trees[lane]
            node = Node(
                parent,
                skill_index,
                observations[lane],
                parent.primitive_steps + duration,
                parent.total_reward + reward,
                states[lane],
            )
            self._current_nodes[lane] = node
            tree.steps_by_skill[skill_index] += duration
            if node.primitive_steps > (self._goal.max_steps or env.primitive_limit):
                continue
            if self._goal.is_met(node.total_reward, reward, duration, status):
                self._process_solution(lane, node.get_path(), is_complete=status > 0)
                self._start_episode(lane)
            elif not status:
                tree.add_node(node, edge_cost, surprisals)

    def _restore_nodes(self, nodes: list[Node]) -> None:
        """Put lane i in the state of `nodes[i]`.

        Saving costs more than a step, so most nodes keep only a lazy handle, restored by replay.
        """
        env, restored_lanes = self._env, []
        for lane, (node, current) in enumerate(zip(nodes, self._current_nodes, strict=True)):
            is_save_due = node is current and self._decisions_since_save[lane] >= _SNAPSHOT_INTERVAL
            if is_save_due or self._trees[lane].is_revisit_likely(current):
                current.state = env.save(np.array([lane]))[0]
            elif node is current:
                continue
            # Restore even the current node, so that a later replay starts from its saved state.
            restored_lanes.append(lane)
        self._decisions_since_save += 1
        if restored_lanes:
            states = [nodes[lane].state for lane in restored_lanes]
            env.restore(np.array(restored_lanes), states, make_episode_keys(self._rng, len(states)))
            self._decisions_since_save[restored_lanes] = 1

    def _pop_edge(self, lane: int) -> Edge:
        """Return the lane's next edge, after restarting or rerooting its tree if that is due."""
        tree, threshold = self._trees[lane], self._reroot_thresholds[lane]
        max_expansions = min(
            self._budgets[threshold is None].max_expansions,
            self._walk_scheduler.get_max_expansions(tree) if self._walk_scheduler else np.inf,
            self._max_nodes / len(self._trees),
        )
        if tree.expansion_count >= max_expansions or (edge := tree.pop_edge()) is None:
            self._record_outcome(lane, solved=False)
            self._start_episode(lane)
        elif (
            edge[0] is self._current_nodes[lane]
            or threshold is None
            or tree.expansion_count < threshold
        ):
            return edge
        else:
            root = replace(tree.deepest_node, parent=None, primitive_steps=0, next_priority=np.inf)
            self._set_tree(lane, SearchTree(self._grid, root, self._quotas), None)
        return self._pop_edge(lane)

    def _record_outcome(self, lane: int, solved: bool) -> None:
        tree, budget = self._trees[lane], self._budgets[self._reroot_thresholds[lane] is None]
        if self._walk_scheduler:
            self._walk_scheduler.record_outcome(tree, solved)
        if isinstance(tree, RandomWalk):
            return
        if solved:
            budget.record_success(tree.expansion_count)
        else:
            budget.record_failure()

    def _process_solution(self, lane: int, path: list[Node], is_complete: bool) -> None:
        """Verify and shorten `path`, store it, and train the prior on it."""
        tree, prior = self._trees[lane], self.prior_policy
        needs_check = self._consecutive_reproductions < _REQUIRED_REPRODUCTIONS
        if needs_check and not self._is_reproducible(lane, path):
            self._consecutive_reproductions = 0
            self.irreproducible_count += 1
            return
        if tree.is_smooth and self.solved_count and len(self._env.skills) > 1:
            path = shorten_path(path, self._env, lane, prior, self._goal, self._rng)
            prior.label_smoothing = _SHORTENING_LABEL_SMOOTHING
            prior.window_size = max(len(path) - 1, int(_RECENT_FRACTION * self._total_examples))
        self._consecutive_reproductions += 1
        self.solved_count += 1
        self._record_outcome(lane, solved=True)

        skill_indices = np.array([node.skill_index for node in path[1:]])
        mask = tree.get_imitation_mask(path) | (skill_indices >= self._skill_count)
        observations = np.array([node.observation for node in path[:-1]])[mask]
        skill_indices, primitive_steps = skill_indices[mask], path[-1].primitive_steps
        self._store_solution(
            Solution(
                observations,
                np.where(skill_indices < self._skill_count, skill_indices, NO_SKILL),
                self._actions[skill_indices],
                primitive_steps,
                is_complete,
                uses_multistep_skills=primitive_steps > len(mask),
            )
        )
        prior.update(observations, skill_indices)

    def _store_solution(self, solution: Solution) -> None:
        """Append `solution`, and evict those that have left the prior's training window."""
        example_count, prior = len(solution.skill_indices), self.prior_policy
        self.solutions.append(solution)
        self.solution_steps += solution.primitive_steps
        self._stored_examples += example_count
        self._total_examples += example_count
        max_examples = min(prior.capacity, prior.window_size + example_count)
        while self._stored_examples > max_examples and len(self.solutions) > 1:
            self._stored_examples -= len(self.solutions.popleft().skill_indices)

    def _is_reproducible(self, lane: int, path: list[Node]) -> bool:
        """Replay `path` under other noise. Retrying each step can solve a task by chance alone."""
        env, lanes, total_reward = self._env, np.array([lane]), path[0].total_reward
        env.restore(lanes, [path[0].state], make_episode_keys(self._rng, 1))
        for node in path[1:]:
            step = env.step(lanes, np.array([[node.skill_index]], np.float32))
            assert step.durations is not None
            total_reward += step.rewards[0]
            if self._goal.is_met(total_reward, step.rewards[0], step.durations[0], step.status[0]):
                return True
            if step.status[0]:
                break
        return False
