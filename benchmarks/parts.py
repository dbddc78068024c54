"""Time mining, a learned skill's step and snapshots, each beside a baseline, in CPU time.

python benchmarks/parts.py
"""

import functools
import tempfile
import time
import tracemalloc

import akro
import numpy as np
import threadpoolctl
from garage import EnvSpec

from asa_garage import Objective, Skill, Trainer, load_task
from asa_garage.acquisition.decision_log import DecisionLog
from asa_garage.acquisition.proposers.scores import FScore, Savings
from asa_garage.api import train
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.learners.factory import make_learner
from asa_garage.learners.graphs import use_session
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.network import make_glorot_network, unpack_network
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.heads import CategoricalHead
from asa_garage.skills.neural_inputs import get_input_size
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import Termination


def measure_seconds(function, repeats=1):
    """Return the mean CPU seconds of `repeats` calls to `function`."""
    start = time.process_time()
    for _ in range(repeats):
        function()
    return (time.process_time() - start) / repeats


def make_env_spec(input_size, action_count):
    return EnvSpec(akro.Box(-np.inf, np.inf, (input_size,)), akro.Discrete(action_count), 100)


def make_random_batch(decisions, skills):
    """Return uniformly random decisions: the trie's worst case, as few long sequences recur."""
    rng, episode_count = np.random.default_rng(0), decisions // 100
    observations, rewards = (
        rng.normal(size=(decisions + episode_count, 9)).astype(np.float32),
        rng.normal(size=decisions),
    )
    return TransitionBatch(
        observations=observations[:decisions],
        actions=rng.integers(skills, size=(decisions, 1)).astype(np.float32),
        rewards=rewards,
        durations=np.ones(decisions, np.int64),
        discounted_rewards=rewards,
        discounts=np.full(decisions, 0.99),
        lengths=np.full(episode_count, 100),
        last_observations=observations[decisions:],
        terminated=np.ones(episode_count, bool),
        succeeded=np.ones(episode_count, bool),
    )


def measure_mining():
    small, batch = make_random_batch(1000, 50), make_random_batch(1_000_000, 50)
    learner = make_learner("trpo", make_env_spec(9, 50), (64, 64), TRPOSettings(), seed=1)
    learner.update(0, small)
    seconds = measure_seconds(lambda: learner.update(1, batch))
    print(f"A TRPO update on a million decisions: {seconds:.1f} s")
    for score in (Savings(2, 8, 10, 180), FScore(2, 8, 10)):
        score.rank(DecisionLog.from_batch(small), 50)
        tracemalloc.start()
        seconds = measure_seconds(lambda score=score: score.rank(DecisionLog.from_batch(batch), 50))
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"Mining them by {type(score).__name__}: {seconds:.1f} s, {megabytes:.0f} MB")


def measure_skill_step():
    for name, action_count in (("coin-gatherer", 4), ("maze-bot", 9)):
        env = load_task(name).env()
        size, lanes = env.observation_size, np.arange(200)
        input_size = get_input_size(size, self_stopping=True)
        network = make_glorot_network(
            [input_size, 32, 32, action_count + 1], np.random.default_rng(0)
        )
        unpack_network(network)[-1][-1] = -99  # The stop output is computed but never selected.
        action_set = np.zeros((action_count, env.action_size))
        head = CategoricalHead(action_set)
        policy = NeuralPolicy(network, Normalizer.identity(size), head, self_stopping=True)
        skills = SkillEnv(
            env, [Skill("learned", policy, Termination(200))], Objective(max_steps=10**6)
        )
        skills.reset(lanes, lanes)
        skill_indices = np.zeros((len(lanes), 1), np.float32)
        steps = skills.step(lanes, skill_indices).durations.sum()
        skill_seconds = (
            measure_seconds(functools.partial(skills.step, lanes, skill_indices), 10) / steps
        )

        learner = make_learner(
            "trpo", make_env_spec(input_size, action_count + 1), (32, 32), TRPOSettings(), seed=1
        )
        with use_session(learner.session):
            get_action = functools.partial(learner.algo.policy.get_action, np.zeros(input_size))
            get_action()
            garage_seconds = measure_seconds(get_action, 1000)
        print(
            f"{name}: a skill's step {skill_seconds * 1e6:.2f} us, "
            f"garage's get_action {garage_seconds * 1e6:.0f} us, "
            f"{garage_seconds / skill_seconds:.0f} times as long"
        )


def measure_snapshots():
    save, save_seconds = Trainer.save, []

    def save_and_measure(trainer, epoch):
        start = time.perf_counter()
        save(trainer, epoch)
        save_seconds.append(time.perf_counter() - start)

    Trainer.save = save_and_measure
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        run = train("maze-bot", directory)
        fraction = sum(save_seconds) / (time.perf_counter() - start)
        size = sum(run.directory.get_snapshot_path(each).stat().st_size for each in run.snapshots)
    print(f"Snapshots of a maze-bot run: {fraction:.1%} of its wall time, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    with threadpoolctl.threadpool_limits(1):
        measure_skill_step()
        measure_mining()
        measure_snapshots()
