"""`HierarchicalSampler` does what garage expects of a `Sampler`."""

import numpy as np
import pytest
from garage.sampler import NewEnvUpdate, WorkerFactory
from garage.tf.policies import CategoricalMLPPolicy
from toys import Line

from asa_garage import AsaError, HierarchicalSampler, HierarchizedEnv, Objective, Skill

SKILLS = [Skill.from_actions("stay", [0]), Skill.from_actions("on", [1])]


def make_line_env(decisions):
    return HierarchizedEnv(Line, SKILLS, Objective(max_decisions=decisions))


@pytest.fixture
def sampler(session):
    env = make_line_env(5)
    factory = WorkerFactory(max_episode_length=5, seed=3, n_workers=2)
    policy = CategoricalMLPPolicy(env.spec)
    return HierarchicalSampler.from_worker_factory(factory, [policy, policy], env)


def test_each_call_gives_new_episodes_and_counts_them(sampler):
    first, second = (sampler.obtain_samples(0, 100, None) for _ in range(2))
    assert not np.array_equal(first.actions, second.actions)
    assert sampler.total_env_steps == first.lengths.sum() + second.lengths.sum() >= 200
    again = HierarchicalSampler(sampler.policy, sampler.env, seed=3).obtain_samples(0, 100, None)
    assert np.array_equal(again.actions, first.actions)


@pytest.mark.parametrize(
    "update",
    [
        make_line_env,
        lambda n: [make_line_env(n)] * 2,
        lambda n: NewEnvUpdate(lambda: make_line_env(n)),
    ],
)
def test_an_environment_update_holds_from_then_on(sampler, update):
    assert set(sampler.obtain_samples(0, 20, None, update(3)).lengths) == {3}
    assert set(sampler.obtain_samples(1, 20, None).lengths) == {3}


def test_an_agent_update_is_parameters_or_a_policy(sampler):
    other = CategoricalMLPPolicy(sampler.env.spec, name="other")
    weights = np.zeros_like(other.get_param_values())
    weights[-1] = 50
    other.set_param_values(weights)
    assert sampler.obtain_samples(0, 50, other).actions.all()
    assert not sampler.obtain_samples(0, 50, -weights).actions.any()


def test_unsupported_options_are_refused(sampler):
    with pytest.raises(AsaError, match="one policy in one environment"):
        sampler.obtain_samples(0, 20, None, [make_line_env(3), make_line_env(4)])
    with pytest.raises(AsaError, match="truncates episodes at 2"):
        HierarchicalSampler.from_worker_factory(
            WorkerFactory(max_episode_length=2), sampler.policy, sampler.env
        )
