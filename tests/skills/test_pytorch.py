"""Every test that needs PyTorch or Stable-Baselines3.

They import those lazily, so that collection, and a worker that runs none of them, does not.
"""

import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces, wrappers
from skills.policy_runs import (
    UNIT_BOX,
    CounterEnv,
    assert_episodes_are_independent,
    collect_actions,
    collect_positions,
)
from toys import Dial, Line, dial

from asa_garage import AsaError, Objective, Skill, Task
from asa_garage.core.errors import TaskChangedError, UserCodeError
from asa_garage.envs.adapters.adapter import AdaptedEnv, as_batch_env
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.fingerprint import Fingerprint
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.runs.snapshots import make_checked_env

SMALL_NETWORK = {"policy_kwargs": {"net_arch": [4]}, "seed": 0}


@pytest.fixture
def torch():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch


@pytest.fixture
def sb3(torch):
    import stable_baselines3

    return stable_baselines3


@pytest.fixture
def vec_env(sb3):
    return sb3.common.vec_env


def run_own_loop(model, env, steps=3):
    """Return the deterministic actions of `model` in the vector environment `env`."""
    observations, actions = env.reset(), []
    for _ in range(steps):
        action = model.predict(observations, deterministic=True)[0]
        observations = env.step(action)[0]
        actions.append(action[0].tolist())
    return actions


def test_pytorch_modules_and_samplers_are_reproducible(torch):
    class RecurrentModule(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.GRUCell(1, 2)

        def forward(self, observations, state=None):
            state = self.cell(observations / 10, state)
            return torch.distributions.Categorical(logits=state), state

    linear = torch.nn.Linear(1, 2)
    torch.nn.init.zeros_(linear.weight)
    for policy in (
        RecurrentModule(),
        linear,
        lambda observations: torch.randint(2, [len(observations)]),
    ):
        assert_episodes_are_independent(Skill.from_policy("torch", policy, max_steps=8))
    script = Skill.scripted("script", lambda _: int(torch.randint(2, [])), max_steps=8)
    assert collect_positions(script) == collect_positions(script)


def test_a_stable_baselines_model_is_reproducible(sb3):
    model = sb3.PPO("MlpPolicy", Line(), seed=0)
    assert_episodes_are_independent(Skill.from_policy("ppo", model, max_steps=8))


@pytest.mark.parametrize("order", ["normalize", "stack normalize", "normalize stack"])
def test_a_model_acts_as_under_its_vector_wrappers(sb3, vec_env, order):
    env = vec_env.VecMonitor(vec_env.DummyVecEnv([CounterEnv]))
    for name in order.split():
        if name == "stack":
            env = vec_env.VecFrameStack(env, 2)
        else:
            env = normalizer = vec_env.VecNormalize(env, training=False)
            normalizer.obs_rms.mean += 3
    model = sb3.PPO("MlpPolicy", env, **SMALL_NETWORK)
    actions = collect_actions(model)
    assert model.policy.training and normalizer.obs_rms.count < 1
    np.testing.assert_allclose(actions, run_own_loop(model, env), rtol=1e-5)


def test_a_loaded_model_needs_its_normalization_statistics(sb3, vec_env, tmp_path):
    env = vec_env.VecNormalize(vec_env.DummyVecEnv([CounterEnv]))
    sb3.PPO("MlpPolicy", env, **SMALL_NETWORK).learn(0).save(tmp_path / "model")
    with pytest.raises(AsaError, match="VecNormalize, and has no statistics"):
        Skill.from_policy("policy", sb3.PPO.load(tmp_path / "model"))
    env.training = False
    model = sb3.PPO.load(tmp_path / "model", env)
    np.testing.assert_allclose(collect_actions(model), run_own_loop(model, env), rtol=1e-5)
    query = Skill.from_policy("policy", model).policy.query
    ((_, normalizer),) = pickle.loads(pickle.dumps(query.keywords["interface"])).transforms
    assert normalizer.normalize_obs(np.ones((1, 1))) == env.normalize_obs(np.ones((1, 1)))


@pytest.mark.parametrize(
    ("make_model_env", "message"),
    [
        (partial(CounterEnv, spaces.Box(2, 10, (1,))), "action value 0 from 2 to 10, .* -1 to 1"),
        (partial(CounterEnv, spaces.Discrete(2)), r"action Discrete\(2\), but the task has Box"),
        (partial(CounterEnv, UNIT_BOX, spaces.Box(0, 1, (1,))), "observation value 0 from 0 to 1,"),
        (partial(CounterEnv, UNIT_BOX, spaces.Box(0, 100, (2,))), r"observation shape \(2,\)"),
        (
            lambda: wrappers.TransformObservation(CounterEnv(), np.sqrt, None),
            "TransformObservation",
        ),
    ],
)
def test_a_model_of_another_environment_is_rejected(sb3, make_model_env, message):
    with pytest.raises(AsaError, match=f"'policy' was trained .*{message}"):
        collect_actions(sb3.PPO("MlpPolicy", make_model_env(), **SMALL_NETWORK))


def test_policies_get_large_float64_values_unshifted(sb3, torch):
    observation = np.array([2e6 + 0.01, 3.0])
    make_env = partial(CounterEnv, UNIT_BOX, spaces.Box(0, 1e7, (2,), np.float64), observation)
    model = sb3.PPO("MlpPolicy", make_env(), **SMALL_NETWORK)
    assert collect_actions(model, make_env) == run_own_loop(model, model.env)
    module = torch.nn.Linear(2, 1).double()
    module.weight.data, module.bias.data = (
        torch.tensor([[1.0, 0]]).double(),
        torch.tensor([-2e6]).double(),
    )
    assert collect_actions(module, make_env, 1) == [[pytest.approx(0.01)]]


def test_a_model_gets_only_its_own_keys_and_its_image_layout(sb3):
    space = spaces.Dict(
        a=spaces.Box(0, 255, (36, 40, 3), np.uint8), b=spaces.Box(0, 1, (2,)), seed=0
    )
    make_env = partial(CounterEnv, UNIT_BOX, space, space.sample())
    model = sb3.PPO("MultiInputPolicy", wrappers.FilterObservation(make_env(), ["a"]), n_steps=64)
    expected = run_own_loop(model, model.env)
    np.testing.assert_allclose(collect_actions(model, make_env), expected, rtol=1e-4)
    model.env = None
    np.testing.assert_allclose(collect_actions(model, make_env), expected, rtol=1e-4)


def test_dqn_explores_reproducibly(sb3):
    model = sb3.DQN("MlpPolicy", Line(), buffer_size=1, **SMALL_NETWORK)
    model.exploration_rate, state = 1.0, model.action_space.np_random.bit_generator.state
    assert_episodes_are_independent(Skill.from_policy("dqn", model, max_steps=8))
    assert model.action_space.np_random.bit_generator.state == state


def test_a_maskable_model_and_logits_obey_the_batch_envs_action_masks(sb3, monkeypatch):
    from sb3_contrib import MaskablePPO

    def get_masks(_env, lanes):
        return np.tile([True, False, False, True], (len(lanes), 1))

    monkeypatch.setattr(AdaptedEnv, "action_masks", get_masks)
    make_env = partial(CounterEnv, spaces.Discrete(4))
    model = MaskablePPO("MlpPolicy", make_env(), **SMALL_NETWORK)
    for policy in (model, lambda observations: np.zeros((len(observations), 4))):
        assert set(collect_actions(policy, make_env, 15, deterministic=False)) == {0, 3}


@pytest.mark.parametrize("is_in_function", [False, True])
def test_a_module_runs_in_evaluation_mode_and_is_unchanged(torch, is_in_function):
    nn = torch.nn

    class CallCounter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(()))

        def forward(self, inputs):
            self.count += 1
            return inputs / 10

    layers = nn.Linear(1, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1).eval(), CallCounter()
    module = nn.Sequential(*layers)
    policy = (lambda rows: module(torch.as_tensor(rows))) if is_in_function else module
    actions = collect_actions(policy)
    assert [layer.training for layer in layers] == [True, True, True, False, True]
    assert not layers[1].running_mean.any() and layers[-1].count == 0
    expected = module.eval()(torch.arange(3.0)[:, None]).detach()
    np.testing.assert_allclose(actions, expected, rtol=1e-4)


def test_distributions_give_actions_of_the_space(torch):
    from torch import distributions

    def collect_first_action(distribution, space, deterministic=True):
        make_env = partial(CounterEnv, space)
        return collect_actions(lambda _: distribution, make_env, 1, deterministic)[0]

    bits = distributions.Bernoulli(logits=torch.tensor([[19.0, -19, 19]]))
    pairs = distributions.Categorical(logits=torch.tensor([[[0, 0, 19.0], [0, 19, 0]]]))
    for deterministic in (False, True):
        assert collect_first_action(bits, spaces.MultiBinary(3), deterministic) == [1, 0, 1]
        assert collect_first_action(pairs, spaces.MultiDiscrete([3, 3]), deterministic) == [2, 1]
    assert (
        collect_first_action(distributions.Bernoulli(torch.tensor([0.9])), spaces.Discrete(2)) == 1
    )
    assert (
        collect_first_action(distributions.Bernoulli(torch.tensor([0.5])), spaces.Discrete(2)) == 0
    )
    normal = distributions.Normal(torch.full((1, 1), 0.5), 1.0)
    squashed = distributions.TransformedDistribution(normal, [distributions.TanhTransform()])
    for each in (squashed, distributions.Independent(squashed, 1)):
        assert collect_first_action(each, UNIT_BOX) == [pytest.approx(np.tanh(0.5))]
    with pytest.raises(UserCodeError, match=r"logits of shape \(1, 3\)"):
        collect_first_action(distributions.Categorical(torch.ones(1, 2)), spaces.Discrete(3))


@pytest.mark.parametrize("is_in_library", [False, True])
@pytest.mark.parametrize("kind", ["model", "statistics", "module", "function"])
def test_other_weights_are_another_task(sb3, vec_env, torch, kind, is_in_library):
    normalizer = vec_env.VecNormalize(vec_env.DummyVecEnv([CounterEnv]))
    model = sb3.PPO("MlpPolicy", normalizer, **SMALL_NETWORK)

    class Actor(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def forward(self, observations):
            return self.layer(observations)

    module = Actor()
    policies = {"module": module, "function": lambda rows: module(torch.as_tensor(rows))}
    skill = Skill.from_policy("policy", policies.get(kind, model), max_steps=3)
    task = Task(CounterEnv, [skill], max_steps=20)
    if is_in_library:
        task = Task(CounterEnv, [Skill.random("random", 3)], max_steps=20, library=[skill])
    env = SkillEnv(as_batch_env(CounterEnv), task.skills, Objective(max_steps=20))
    fingerprint = Fingerprint(env)
    env.set_skills([*task.skills, *task.library])
    snapshot = {"task": fingerprint.get_state()}
    module.eval()
    make_checked_env(snapshot, task, None)
    # The change is too small for the fingerprint's episodes to show.
    if kind == "statistics":
        normalizer.obs_rms.mean += 1e-7
    else:
        next((module if kind in policies else model.policy).parameters()).data += 1e-7
    with pytest.raises(TaskChangedError, match="skill 'policy'"):
        make_checked_env(snapshot, task, None)
    make_checked_env(snapshot, task, None, accept_changes=True)


def test_stable_baselines_trains_on_skills_and_evaluates_our_agent(sb3):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    skills = [Skill.from_actions("down-press", [1, 2]), Skill.from_actions("wait", [2] * 5)]
    model = sb3.PPO("MlpPolicy", dial().make_gymnasium(skills), n_steps=128, seed=0).learn(768)
    assert evaluate_policy(model, model.get_env(), 2)[0] == pytest.approx(0.85)

    env = SkillEnv(as_batch_env(Dial), skills[:1], dial().resolve_objective())
    actor = NetworkActor(pack_network([np.zeros((10, 1)), np.zeros(1)]))
    agent = Agent(env, Policy(actor, Normalizer.identity(10)), ["down-press"], 1.0)
    assert evaluate_policy(agent, make_vec_env(Dial, 3), 9)[0] == pytest.approx(0.85)
