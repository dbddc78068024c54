"""ASA with garage's own algorithms, policies and sampler."""

import cloudpickle
import gymnasium
import numpy as np
import pytest
from garage.experiment.deterministic import set_seed
from garage.np.baselines import LinearFeatureBaseline
from garage.sampler import LocalSampler
from garage.tf import algos, policies
from garage.tf.baselines import GaussianMLPBaseline
from garage.tf.optimizers import FiniteDifferenceHVP
from toys import QUICK_SETTINGS, Dial, dial, to_comparable

from asa_garage import ASA, TRPO, AsaError, HierarchicalSampler, HierarchizedEnv, Skill
from asa_garage.acquisition.settings import ASASettings
from asa_garage.acquisition.training.baselines import MacroTrainer
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run


def get_flat_weights(method):
    return np.concatenate([array.ravel() for array in method.learner.get_state()["policy"]])


def check_skill_is_added(env, algo):
    """Check that training works before and after a skill is added, and that the skill is used."""
    settings = ASASettings(trigger="fixed", trigger_at=(1,), probation=0, min_count=2, max_length=2)
    method = ASA(env, algo, settings=settings, skill_trainer=MacroTrainer())
    method.total_iterations = 9
    for iteration in range(3):
        before = get_flat_weights(method)
        metrics = method.run_iteration(iteration, 200)
        assert np.isfinite(get_flat_weights(method)).all() and not np.array_equal(
            get_flat_weights(method), before
        )
    assert metrics["ASA/Skills"] == 3 and metrics["ASA/NewSkillUsage"] > 0.02
    return method


@pytest.mark.parametrize("learner", ["npg", "garage-trpo", "garage-ppo", "garage-tnpg"])
def test_each_learner_learns_and_resumes_exactly(learner):
    task, config = configure_run(
        dial(),
        QUICK_SETTINGS | {"method": "base", "top.learner": learner, "objective.max_steps": 40},
    )
    method, restored = build_method(task, config)[0], build_method(task, config)[0]
    returns = [method.run_iteration(index, 500)["Evaluation/AverageReturn"] for index in range(12)]
    assert np.mean(returns[-3:]) > np.mean(returns[:3]) + 0.1
    restored.set_state(method.get_state())
    method.run_iteration(12, 500)
    restored.run_iteration(12, 500)
    assert to_comparable(restored.learner.get_state()) == to_comparable(method.learner.get_state())


@pytest.mark.parametrize(
    ("algo_class", "baseline"),
    [(algos.PPO, GaussianMLPBaseline), (algos.TRPO, LinearFeatureBaseline)],
)
def test_asa_wraps_a_garage_algorithm_with_a_local_sampler(session, algo_class, baseline):
    set_seed(1)
    env = dial().make_env()
    policy = policies.CategoricalMLPPolicy(env.spec)
    sampler = LocalSampler(policy, env, max_episode_length=env.spec.max_episode_length)
    method = check_skill_is_added(
        env, algo_class(env.spec, policy, baseline(env.spec), sampler, discount=1.0)
    )
    assert np.array_equal(
        get_flat_weights(cloudpickle.loads(cloudpickle.dumps(method))), get_flat_weights(method)
    )


@pytest.mark.parametrize(
    "policy_class", [policies.CategoricalLSTMPolicy, policies.CategoricalGRUPolicy]
)
def test_a_skill_is_added_to_a_recurrent_policy(session, policy_class):
    set_seed(1)
    env = dial().make_env()
    policy = policy_class(env.spec, hidden_dim=4)
    with pytest.raises(AsaError, match="recurrent"):
        TRPO(env.spec, policy)
    options = {"hvp_approach": FiniteDifferenceHVP(base_eps=1e-2), "cg_iters": 3}
    sampler = HierarchicalSampler(policy, env)
    algo = algos.TRPO(
        env.spec, policy, LinearFeatureBaseline(env.spec), sampler, optimizer_args=options
    )
    check_skill_is_added(env, algo)


def test_a_skill_is_added_to_a_convolutional_policy_on_images(session):
    def make_image_env():
        space = gymnasium.spaces.Box(0, 255, (10, 4, 1), np.uint8)

        def to_image(observation):
            return np.repeat(255 * observation, 4).reshape(10, 4, 1).astype(np.uint8)

        return gymnasium.wrappers.TransformObservation(Dial(), to_image, space)

    set_seed(1)
    env = HierarchizedEnv(make_image_env, dial().skills, dial().resolve_objective())
    policy = policies.CategoricalCNNPolicy(
        env.spec, ((2, (2, 2)),), (1,), "VALID", hidden_sizes=(8,)
    )
    check_skill_is_added(env, TRPO(env.spec, policy, HierarchicalSampler(policy, env)))


def test_a_garage_policy_becomes_a_skill(session):
    env = HierarchizedEnv(
        Dial,
        [Skill.from_actions(str(index), [index]) for index in range(3)],
        dial().resolve_objective(),
    )
    policy = policies.CategoricalMLPPolicy(env.spec, hidden_sizes=())
    policy.set_param_values(np.array([0] * 30 + [0, 50, 0], np.float32))
    skill = Skill.from_policy("down", policy, stop=lambda trace: trace.observations[-1][2] == 1)
    wrapped = HierarchizedEnv(Dial, [skill], dial().resolve_objective())
    wrapped.reset()
    assert wrapped.step(0).env_info["duration"] == 2
