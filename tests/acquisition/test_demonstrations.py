import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from acquisition.environments import (
    AHEAD,
    MOVE_SKILLS,
    OPEN,
    OPEN_DOOR,
    Doors,
    make_doors_env,
    make_doors_task,
    make_expert_episodes,
    make_unrestorable,
)
from gymnasium import spaces
from skills.policy_runs import UNIT_BOX, CounterEnv

from asa_garage import AsaError, Skill, Task, resume, train
from asa_garage.acquisition.search import demonstrations
from asa_garage.acquisition.search.demonstrations import (
    encode_demonstrations,
    read_demonstrations,
    segment_into_skills,
)
from asa_garage.acquisition.search.segments import learn_segment_skills
from asa_garage.acquisition.search.solutions import NO_SKILL, Solution
from asa_garage.data.demonstrations import EncodedDemonstrations
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.policies.normalizer import Normalizer
from asa_garage.runs import demonstrations as stored_demonstrations
from asa_garage.runs.trainer import Trainer
from asa_garage.runs.training import configure_run, find_matching_run, resume_run, start_run


def test_actions_are_segmented_into_the_longest_matching_skills():
    env = make_doors_env([*MOVE_SKILLS, Skill.from_actions("stride", [AHEAD] * 3)])
    actions = np.float32([1, 1, 1, 1, 2, 1, 1, 0])[:, None]
    solution = segment_into_skills(np.arange(8.0)[:, None], actions, env)
    assert solution.skill_indices.tolist() == [2, 1, NO_SKILL, 1, 1, 0]
    assert solution.observations[:, 0].tolist() == [0, 3, 4, 5, 6, 7]


def test_different_segments_with_one_last_action_become_one_closed_loop_skill():
    env, prefixes = make_doors_env(MOVE_SKILLS[:1]), []
    for solution in read_demonstrations(make_expert_episodes(20), env):
        end = solution.actions[:, 0].tolist().index(OPEN) + 1  # The first door.
        arrays = solution.observations, solution.skill_indices, solution.actions
        prefixes.append(Solution(*(array[:end] for array in arrays), end))
    (skill,), _, skill_indices = learn_segment_skills(
        prefixes, env, Normalizer.identity(3), 6, lambda: "new", [16], np.random.default_rng(0)
    )
    assert set(skill_indices) == {1} and skill.termination.last_action == OPEN
    env, lanes = env.with_skills([skill]), np.arange(30)
    env.reset(lanes, lanes)
    env.step(lanes, np.zeros((30, 1), np.float32))
    assert all(observation["view"][1] == OPEN_DOOR for observation in env.observe_native(lanes))


def test_demonstrations_need_no_restore(tmp_path):
    task = make_doors_task(MOVE_SKILLS, make_unrestorable(Doors))
    run = train(task, tmp_path, steps=8000, demonstrations=make_expert_episodes(10))
    assert [skill["iteration"] for skill in run.summary["skills_added"]] == [0]
    assert run.evaluate(50)["success_rate"] >= 0.95


@pytest.fixture
def dataset_directory(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "Sets"))
    env, buffers = gymnasium.make("MountainCar-v0"), []
    for seed in range(5):
        observations, actions, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            actions.append(2 * int(observations[-1][1] >= 0))
            observation, _, done, *_ = env.step(actions[-1])
            observations.append(observation)
        all_false = [False] * len(actions)
        buffers.append(
            EpisodeBuffer(
                observations=np.array(observations),
                actions=np.array(actions),
                rewards=[-1.0] * len(actions),
                terminations=[*all_false[1:], True],
                truncations=all_false,
            )
        )
    # Minari's own collector would need JAX.
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("car-v0", buffers, env=env)
    return tmp_path / "Sets" / "car-v0"


def test_minari_dataset_is_cloned_and_not_needed_to_resume(dataset_directory, tmp_path):
    run = train("MountainCar-v0", tmp_path / "run", iterations=1, demonstrations=dataset_directory)
    dataset_directory.rename(tmp_path / "moved")
    assert resume(run, 2).evaluate(20)["return"] > -135


def test_invalid_demonstrations_are_rejected_before_anything_is_written(
    dataset_directory, tmp_path, monkeypatch
):
    def get_error(source, **options):
        with pytest.raises(AsaError) as error:
            train("CartPole-v1", tmp_path / "run", demonstrations=source, **options)
        assert not (tmp_path / "run").exists()
        return str(error.value)

    assert "observations Box(2,), but the task has Box(4,)" in get_error(dataset_directory)
    assert "no metadata.json" in get_error(tmp_path)
    assert "cannot use demonstrations" in get_error(dataset_directory, method="flat")
    episode = {"observations": np.zeros((3, 4)), "actions": [0, 1, 1]}
    assert "Demonstration 2" in get_error([episode, episode | {"actions": [0, 1, 2]}])
    assert "Demonstration 1" in get_error([episode | {"observations": np.zeros((2, 4))}])
    monkeypatch.setattr(demonstrations, "MAX_STEPS", 5)
    assert "over 5 steps, the limit" in get_error([episode, episode])


class ThreeStepEnv(CounterEnv):
    """Ends after three steps. Each action 1 earns a reward of 1."""

    def __init__(self):
        super().__init__(spaces.Discrete(2))

    def step(self, action):
        return super().step(action)[0], float(action), self.step_index == 3, False, {}


def make_constant_episode(action):
    return {"observations": [[0], [1], [2]], "actions": [action] * 3, "rewards": [action] * 3}


def test_an_interrupted_run_clones_the_good_episodes_of_its_stored_copy(tmp_path, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    task, settings = Task(ThreeStepEnv, max_steps=3), {"iterations": 1, "batch_size": 30}
    episodes = [make_constant_episode(action) for action in (1, 1, 0, 0, 0, 0, 0, 0)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stored_demonstrations, "_MAX_FILE_BYTES", 200)
        patch.setattr(Trainer, "train", interrupt)
        start_run(*configure_run(task, settings, iter(episodes)), tmp_path)
    assert len(list((tmp_path / "demonstrations").iterdir())) == 2
    run = resume_run(tmp_path, task=task)
    (event,) = [each for each in run.summary["events"] if each.get("source") == "demonstrations"]
    assert event["solution_count"] == 2 and event["passed"]
    assert run.evaluate(20, greedy=True)["return"] == 3

    assert find_matching_run(tmp_path, *configure_run(task, settings, episodes))
    for other_episodes in (episodes[1:], ()):
        with pytest.raises(AsaError, match="differs in demonstrations"):
            find_matching_run(tmp_path, *configure_run(task, settings, other_episodes))


def test_a_run_without_demonstrations_does_not_match_one_with_them(tmp_path):
    task, episodes = Task(ThreeStepEnv, max_steps=3), [make_constant_episode(1)]
    settings = {"iterations": 1, "batch_size": 30}
    start_run(*configure_run(task, settings), tmp_path)
    for arguments in (
        (task, settings, episodes),
        (replace(task, demonstrations=episodes), settings),
    ):
        with pytest.raises(AsaError, match="differs in demonstrations"):
            find_matching_run(tmp_path, *configure_run(*arguments))


@pytest.mark.parametrize(
    ("returns", "lengths", "baseline", "expected"),
    [
        ([-113, -122, -200, np.nan], [113, 122, 200, 9], -200, [1, 1, 0, 1]),
        ([-113, -122, -5, -50], [113, 122, 5, 5], -200, [1, 1, 1, 0]),
        ([-113, -122, -200], [113, 122, 200], 0, [1, 1, 0]),
    ],
)
def test_episodes_are_selected_by_their_advantage(returns, lengths, baseline, expected):
    lengths, unused = np.array(lengths), np.zeros(0)
    is_unterminated = (lengths == 5) | (lengths == 200)
    episodes = EncodedDemonstrations(
        unused, unused, lengths, np.array(returns), is_unterminated, unused
    )
    assert episodes.select_good_episodes(baseline, 200).tolist() == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [[0], [1.5]]}, "action value 0 is 1.5 at step 1, .* from -1 to 1"),
        ({"observations": np.full((2, 2, 3), 10)}, "observation value 0 is 10 .* from 0 to 9"),
        ({"observations": np.full((2, 2, 3), 0.5)}, "is 0.5 at step 0, but the task has integers"),
        ({"observations": np.zeros((2, 3, 2))}, r"shape \(3, 2\), but the task has \(2, 3\)"),
        ({"observations": np.zeros((4, 2, 3))}, "4 observations for 2 actions"),
        ({"rewards": [0, np.nan]}, "`rewards` must have 2 finite values"),
    ],
)
def test_values_outside_the_spaces_are_rejected(changes, message):
    space = spaces.Box(0, 9, (2, 3), np.uint8)
    env = as_batch_env(lambda: CounterEnv(UNIT_BOX, space, space.low))
    episode = {"observations": np.zeros((3, 2, 3)), "actions": [[0], [1]]}
    with pytest.raises(AsaError, match=f"Demonstration 2 .*{message}"):
        encode_demonstrations([episode, episode | changes], env)


def write_dataset(path, observation_space, action_space, **options):
    """Write one episode of two steps, and return its observations."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    observations = np.array([observation_space.sample() for _ in range(3)])
    storage = MinariStorage.new(path, observation_space, action_space, **options)
    flags = {"terminations": [False, True], "truncations": [False, False]}
    buffer = EpisodeBuffer(
        observations=observations, actions=np.zeros((2, 1)), rewards=[0, 1], **flags
    )
    storage.update_episodes([buffer])
    storage.update_metadata({"dataset_id": "sample-v0", "minari_version": minari.__version__})
    return observations


def test_a_dataset_with_rescaled_actions_or_lossy_images_is_rejected(tmp_path):
    space = spaces.Box(0, 255, (32, 32, 3), np.uint8, seed=0)
    env = as_batch_env(lambda: CounterEnv(UNIT_BOX, space, space.low))
    write_dataset(tmp_path / "scaled", space, spaces.Box(-0.5, 0.5, (1,)), jpeg_encoding=False)
    with pytest.raises(AsaError, match=r"actions value 0 from -0.5 to 0.5, .* from -1 to 1"):
        encode_demonstrations(tmp_path / "scaled", env)
    write_dataset(tmp_path / "lossy", space, UNIT_BOX)
    with pytest.raises(AsaError, match="stores observations as JPEG"):
        encode_demonstrations(tmp_path / "lossy", env)
    expected = write_dataset(tmp_path / "exact", space, UNIT_BOX, jpeg_encoding=False)
    actual = encode_demonstrations(tmp_path / "exact", env).observations
    np.testing.assert_array_equal(actual, expected[:2].reshape(2, -1))


def test_minari_objects_are_accepted_and_metadata_runs_no_code(dataset_directory, monkeypatch):
    import minari

    env = as_batch_env(lambda: gymnasium.make("MountainCar-v0"))
    dataset = minari.MinariDataset(dataset_directory / "data")
    filtered = dataset.filter_episodes(lambda episode: episode.id < 2)
    for source in (filtered, [dataset[0], dataset[1]]):
        assert encode_demonstrations(source, env).returns.tolist() == [
            -len(dataset[0]),
            -len(dataset[1]),
        ]
    path = dataset_directory / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    monkeypatch.setattr(gymnasium, "make", lambda spec: pytest.fail("The entry point was called."))
    with pytest.raises(AsaError, match="has no action_space"):
        encode_demonstrations(dataset_directory, env)
