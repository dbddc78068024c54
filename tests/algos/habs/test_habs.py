import gymnasium
import numpy as np
import pytest

from asa_garage.algos.flat_value import VALUE_LEARNERS, FlatValueLearning
from asa_garage.algos.habs.habs import HABS, Decision
from asa_garage.algos.habs.settings import HABSSettings
from asa_garage.algos.habs.variants import VARIANTS
from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE, RUNNING, TRUNCATED
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.learners.value.segments import Segment, run_segment
from asa_garage.learners.value.settings import GreedyTestSettings
from asa_garage.numerics.network import pack_network
from asa_garage.skills.skill import Skill
from asa_garage.storage.archive import read_archive, write_archive
from asa_garage.tasks.rooms import find_marked_boxes, rooms_large

UNTIL_SOLVED = GreedyTestSettings(max_steps=300, pass_steps=92, passes=3, step_cap=80_000)


def make_habs(env, variant="habs-relative", test=None, **settings):
    habs_settings = HABSSettings(boxes=find_marked_boxes(env.grids[0]), **settings)
    return HABS(env, VARIANTS[variant], habs_settings, test=test, seed=1)


def run_iterations(method, first, last):
    return [method.run_iteration(iteration, 300) for iteration in range(first, last)]


BUILDERS = {
    "dqn": lambda env: FlatValueLearning(env, VALUE_LEARNERS["dqn"], seed=1),
    "advantage": lambda env: FlatValueLearning(env, VALUE_LEARNERS["advantage"], seed=1),
    "habs": lambda env: make_habs(env, "habs"),
    "habs-train-all": lambda env: make_habs(env, "habs-train-all", learner="advantage"),
    "constructed": lambda env: make_habs(env, construct_states=True),
}


@pytest.mark.parametrize("construct", [False, True])
def test_habs_solves_the_large_map(construct):
    method = make_habs(rooms_large().env(), test=UNTIL_SOLVED, construct_states=construct)
    iteration = 0
    while not method.is_finished:
        metrics, iteration = method.run_iteration(iteration, 1000), iteration + 1
    assert method.get_summary()["solved"]
    # The exported skills, under the top policy, reproduce the last greedy test episode.
    result = method.make_agent(greedy=True).evaluate(2, seed=0)
    assert (result["success_rate"], result["primitive_steps"]) == (1, metrics["Test/Steps"])
    directions = sorted(method.classifier.prototypes.round().tolist())
    assert directions == [[-1, 0], [0, -1], [0, 1], [1, 0]]
    assert method.top_learner.settings.priority_exponent == (0 if construct else 0.6)


@pytest.mark.parametrize("name", BUILDERS)
def test_a_stored_state_continues_bit_for_bit(make_env, tmp_path, name):
    uninterrupted, resumed = BUILDERS[name](make_env()), BUILDERS[name](make_env())
    run_iterations(uninterrupted, 0, 3)
    write_archive(tmp_path / "state", "snapshot", uninterrupted.get_state())
    resumed.set_state(read_archive(tmp_path / "state", "snapshot"))
    assert run_iterations(resumed, 3, 6) == run_iterations(uninterrupted, 3, 6)
    np.testing.assert_equal(resumed.get_state(), uninterrupted.get_state())


@pytest.mark.parametrize("name", ["dqn", "constructed"])
def test_generic_and_compiled_environments_train_identically(make_env, name):
    wrapped = BatchWrapper(make_env())
    wrapped.grids = wrapped.env.grids
    compiled, generic = BUILDERS[name](make_env()), BUILDERS[name](wrapped)
    assert run_iterations(generic, 0, 3) == run_iterations(compiled, 0, 3)
    np.testing.assert_equal(generic.get_state(), compiled.get_state())


def test_greedy_test_steps_are_counted_but_not_trained_on(make_env):
    untested, tested = (
        make_habs(make_env()),
        make_habs(make_env(), test=GreedyTestSettings(max_steps=7)),
    )
    run_iterations(untested, 0, 4)
    assert all(np.isnan(metrics["Test/Steps"]) for metrics in run_iterations(tested, 0, 4))
    assert tested.steps_taken == untested.steps_taken + 4 * 7
    np.testing.assert_equal(
        tested.get_state() | {"steps_taken": 0}, untested.get_state() | {"steps_taken": 0}
    )


class RecordingLearner:
    def __init__(self):
        self.recorded = []

    def learn(self, transitions):
        self.recorded += zip(transitions.rewards, transitions.discounts, strict=True)


STEP, OWN, OTHER, NO_UPDATE = (0, 0.9), (1, 0), (-0.05, 0), []


@pytest.mark.parametrize(
    ("variant", "assigned_index", "expected"),
    [
        ("habs-relative", 0, [[STEP, OWN], NO_UPDATE, NO_UPDATE]),
        ("habs-relative", 1, [[STEP, OTHER], NO_UPDATE, NO_UPDATE]),
        ("habs-fixed", None, [[STEP, STEP], NO_UPDATE, NO_UPDATE]),
        ("habs", None, [[STEP, OTHER], NO_UPDATE, NO_UPDATE]),
        ("habs-train-all", 1, [[STEP, OTHER], [STEP, OWN], [STEP, OTHER]]),
        ("habs-train-final", 1, [[STEP, OTHER], [OWN], [OTHER]]),
    ],
)
def test_rewards_and_discounts_that_each_subpolicy_receives(
    make_env, variant, assigned_index, expected
):
    method = make_habs(make_env(), variant)
    method.subpolicy_learners = [RecordingLearner() for _ in expected]
    segment = Segment(np.zeros((3, 2), np.float32), np.zeros(2, np.int64), np.zeros(2), RUNNING)
    method._update_subpolicies(Decision(0, np.zeros(2), 0, segment), assigned_index)
    assert [learner.recorded for learner in method.subpolicy_learners] == expected


@pytest.mark.parametrize(
    ("variant", "move", "budget", "steps", "status"),
    [
        pytest.param("habs-fixed", 2, 99, 3, RUNNING, id="exit"),
        pytest.param("habs-fixed", 1, 99, 1 + 3, RUNNING, id="stall"),
        pytest.param("habs", 1, 99, 50, RUNNING, id="timeout"),
        pytest.param("habs", 1, 20, 20, TRUNCATED, id="truncation"),
    ],
)
def test_subpolicy_termination(make_env, variant, move, budget, steps, status):
    env = make_env()
    env.reset(FIRST_LANE, FIRST_LANE)
    constant_network = pack_network([np.zeros((2, 4)), np.eye(4)[move]])
    skill = make_habs(env, variant).export_skills()[0].replace_policy(network=constant_network)
    controller = skill.policy.make_controller("constant", skill.termination)
    segment = run_segment(env, controller, 0, budget)
    assert (segment.step_count, segment.status, env.steps_taken) == (steps, status, steps)


def test_subpolicies_are_stored_as_data_and_checked(make_env, tmp_path):
    env = make_env()
    method = make_habs(env)
    run_iterations(method, 0, 2)
    skill = method.export_skills()[0]
    write_archive(tmp_path / "skill", "skill", skill.to_record())
    stored = Skill.from_record(read_archive(tmp_path / "skill", "skill"))
    np.testing.assert_equal(vars(stored.bind(env)[0]), vars(skill.bind(env)[0]))
    with pytest.raises(AsaError, match="does not fit"):
        stored.bind(as_batch_env(lambda: gymnasium.make("MountainCar-v0")))
    with pytest.raises(AsaError, match="corrupt"):
        stored.replace_policy(network=stored.policy.network[:-1]).bind(env)


def test_unsupported_tasks_raise_descriptive_errors(make_env):
    with pytest.raises(AsaError, match="discrete actions"):
        HABS(as_batch_env(lambda: gymnasium.make("Pendulum-v1")))
    with pytest.raises(AsaError, match="no limit"):
        HABS(make_env(max_steps=None))
    with pytest.raises(AsaError, match=r"habs\.position is \[1, 2\]"):
        make_habs(make_env(), position=[1, 2])
