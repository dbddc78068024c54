"""Training, storing and using a top policy with encoders or memory."""

import pickle
import shutil
import tomllib
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import tomli_w
from garage.experiment import SnapshotConfig
from gymnasium import spaces
from toys import to_comparable

from asa_garage import ASA, TRPO, AsaError, EncoderPolicy, Skill, Task, Trainer, load_run
from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.closed_loop.trainer import ClosedLoopTrainer
from asa_garage.acquisition.training.context import SkillTrainingContext
from asa_garage.data.lazy_inputs import normalize_lazily
from asa_garage.hierarchy.evaluation import make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.learners import encoded_batch
from asa_garage.learners.encoder_graph import EncoderGraph
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.policy import Policy
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run, find_matching_run, resume_run, start_run

SETTINGS = {"method": "base", "batch_size": 150, "top.max_kl_step": 0.1, "top.max_state_kl": 0}


class RecallEnv(gymnasium.Env):
    """The third action is rewarded if it names the cue that only the first observation shows."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def observe(self):
        return 2 if self.time else self.cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return (
            self.observe(),
            float(self.time == 3 and action == self.cue),
            self.time == 3,
            False,
            {},
        )


class Sign(RecallEnv):
    """Every observation shows a spot and an instruction. The cue is whether they agree."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 35, 17), np.uint8), mission=spaces.Text(9)
    )

    def observe(self):
        image, side = np.zeros((2, 35, 17), np.uint8), int(self.np_random.integers(2))
        image[1, 30 * side : 30 * side + 5, 12:] = 255
        return {"image": image, "mission": ["go up", "go down"][side ^ self.cue]}


class ContinuousRecallEnv(RecallEnv):
    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        return super().step(action[0] > 0)


def make_recall_task():
    return Task(RecallEnv, max_steps=3)


def train_run(task, directory, **settings):
    return start_run(*configure_run(task, SETTINGS | settings), directory)


@pytest.fixture(scope="module")
def recall_run(tmp_path_factory):
    settings = {"top.memory": True, "iterations": 14, "snapshots.every": 12, "top.cg_rounds": 5}
    return train_run(make_recall_task(), tmp_path_factory.mktemp("recall") / "run", **settings)


def test_memory_recalls_a_cue_in_evaluation_and_predict_and_a_skill_file(recall_run, tmp_path):
    agent, env = recall_run.agent(), RecallEnv()
    assert agent.evaluate(100, seed=0)["return"] > 0.9
    state = None
    for seed in range(6):
        observation, _ = env.reset(seed=seed)
        for time in range(3):
            action, state = agent.predict(observation, state, [time == 0], deterministic=True)
            observation, reward, *_ = env.step(action)
        assert reward == 1

    recall_run.as_skill("agent").save(tmp_path / "agent.skill")
    skill_env = make_recall_task().make_gymnasium(tmp_path / "agent.skill")
    rewards = [skill_env.reset(seed=seed) and skill_env.step(0)[1] for seed in range(30)]
    assert np.mean(rewards) > 0.85


def test_a_closed_loop_skill_has_the_top_policys_memory(recall_run, tmp_path):
    algo, env = build_method(make_recall_task(), recall_run.config)
    algo.set_state(recall_run.directory.read_snapshot()["method"])
    policy, rng = algo.make_policy(), np.random.default_rng(0)
    context = SkillTrainingContext(
        env.batch, policy, policy, 3, 50, "recall", None, rng, 600, env.batch.steps_taken + 600
    )
    family = Candidate((0, 0, 0), 9, 1.0, 0.5, 1.0, 3.0, 0.0, members=((0, 0, 0), (1, 0, 0)))
    trained = ClosedLoopTrainer(SkillSettings()).train_candidate(context, [family])
    trained.result.save(tmp_path / "recall.skill", env.batch)
    skill_env = make_recall_task().make_gymnasium(tmp_path / "recall.skill")
    rewards = [skill_env.reset(seed=seed) and skill_env.step(0)[1] for seed in range(30)]
    assert np.mean(rewards) > 0.85


def test_a_recurrent_run_resumes_exactly(recall_run, tmp_path):
    copy = load_run(shutil.copytree(recall_run.path, tmp_path / "run"), make_recall_task())
    copy.directory.delete_snapshots_after(12)
    copy.directory.summary_path.unlink()
    resume_run(copy)
    actual, expected = (run.directory.read_snapshot()["method"] for run in (copy, recall_run))
    assert to_comparable(actual) == to_comparable(expected)


def test_a_launcher_learns_to_combine_an_image_with_text(tmp_path):
    task = Task(Sign, max_steps=3)
    with Trainer(SnapshotConfig(str(tmp_path), "last", 1)) as trainer:
        env = task.make_env()
        policy = EncoderPolicy(env, seed=1)
        algo = ASA(env, TRPO(env.spec, policy, seed=1, max_kl_step=0.1, max_state_kl=0))
        trainer.setup(algo, env)
        trainer.train(n_epochs=9, batch_size=150)
    agent = load_run(tmp_path, task).agent()
    assert agent.evaluate(40, seed=0)["return"] > 0.85
    assert collect(agent.env, agent.policy, np.arange(2)).observations.dtype == np.uint8
    observations = {"image": np.zeros((3, 2, 35, 17), np.uint8), "mission": ("go up",) * 3}
    assert agent.predict(observations)[0].shape == (3,)


@pytest.mark.parametrize(("memory", "memory_period"), [(False, 0), (True, 0), (True, 2)])
def test_chunks_in_tensorflow_match_the_whole_batch_in_numpy(
    memory, memory_period, session, monkeypatch
):
    monkeypatch.setattr(encoded_batch, "_MAX_CHUNK_STEPS", 2)
    env = Task(Sign, max_steps=3).make_env()
    policy = EncoderPolicy(env, memory=memory, seed=0)
    policy.network = replace(policy.network, memory_period=memory_period)
    weights = policy.get_param_values()
    policy.set_param_values(weights + np.random.default_rng(0).normal(0, 0.05, len(weights)))
    actor = policy.make_actor()
    batch = collect(env.batch, Policy(actor, env.normalizer), make_evaluation_keys(4, 0))
    encoded = encoded_batch.EncodedBatch(policy.network, normalize_lazily(batch, env.normalizer))
    graph, outputs = EncoderGraph(policy), np.full((12, 2), np.nan)
    evaluate = graph.make_function(graph.outputs)
    for chunk in encoded.make_chunks():
        outputs[chunk.steps] = evaluate(policy.get_param_values(), encoded, chunk)
    np.testing.assert_allclose(outputs, encoded.compute_outputs(), atol=1e-4)
    np.testing.assert_array_equal(actor._states, encoded.states[2::3])


def test_a_recurrent_policy_gains_a_skill_and_is_pickled():
    algo, env = build_method(*configure_run(make_recall_task(), SETTINGS | {"top.memory": True}))
    batch = collect(env.batch, algo.make_policy(), np.arange(8)).normalize(env.normalizer)
    expected = algo.learner.preferences(batch)
    algo.add_skill(Skill.from_actions("twice", [0, 0]), [0, 0], batch_size=60)
    learner = pickle.loads(pickle.dumps(algo.learner))
    preferences = learner.preferences(batch)
    assert preferences[:, 2].max() > 0.1 > preferences[2::3, 2].max()
    old_preferences = preferences[:, :2] / preferences[:, :2].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(old_preferences, expected, atol=0.05)


def test_flat_has_memory_with_continuous_actions(tmp_path):
    settings = {"method": "flat", "top.memory": True, "iterations": 10, "top.cg_rounds": 5}
    run = train_run(Task(ContinuousRecallEnv, max_steps=3), tmp_path / "run", **settings)
    assert run.agent(greedy=True).evaluate(20, seed=0)["return"] == 1


def test_a_run_that_predates_encoders_keeps_its_mlp_and_omits_text(tmp_path):
    task, former = Task(Sign, max_steps=3), {"top.encoder": "mlp", "objective.observe_text": False}
    path = train_run(task, tmp_path / "run", iterations=1, batch_size=9, **former).path
    config = tomllib.loads((path / "config.toml").read_text())
    del config["top"]["encoder"], config["top"]["memory"], config["objective"]["observe_text"]
    (path / "config.toml").write_text(tomli_w.dumps(config))
    resume_run(path, 2, task=task)
    settings = SETTINGS | {"iterations": 2, "batch_size": 9}
    agent = find_matching_run(path, *configure_run(task, settings)).agent()
    assert isinstance(agent.policy.actor, NetworkActor)
    assert agent.primitive_env.observation_size == 2 * 35 * 17


@pytest.mark.parametrize("settings", [{"top.learner": "dqn"}, {"method": "hippo"}])
def test_memory_is_refused_where_it_cannot_apply(settings):
    with pytest.raises(AsaError, match=r"top\.memory=true"):
        configure_run(make_recall_task(), settings | {"top.memory": True})
