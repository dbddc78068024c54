import subprocess
import sys

import numba
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage.core.errors import UserCodeError
from asa_garage.envs.batch import FIRST_LANE, RUNNING
from asa_garage.envs.kernel import KernelEnv, Kernels
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.code_cache import CompilationDependencies
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill

STEP_REWARD = 1.0
PROGRAM = """
import constants
from constants import BONUS, helper
from asa_garage.numerics.jit import jit

@jit
def total():
    return constants.BASE + BONUS[0] + helper()

print(total(), sum(total.stats.cache_hits.values()))
"""
CONSTANTS = """
import numba, numpy
from transitive import EXTRA
BASE, BONUS, UNUSED = {}, numpy.array([{}]), {}

@numba.njit(cache=True)
def helper():
    return EXTRA
"""


def reset_position(world, state, key):
    state[0] = 0


def step_position(world, state, action, key):
    state[0] += 1
    if state[0] == world[0]:
        raise ValueError("The simulator is in a bad state.")
    return STEP_REWARD, RUNNING


def observe_position(world, state, observation):
    observation[0] = state[0]


def raise_at_step_2(parameters, observation, memory, step, key, action):
    if step == 2:
        raise IndexError(f"Step {step} is too far.")
    return True


def make_line_env(error_position):
    kernels = Kernels(reset_position, step_position, observe_position, state_size=1)
    return KernelEnv(
        kernels, np.array([error_position]), spaces.Box(0, 9, (1,)), spaces.Discrete(2), 9
    )


def test_a_new_process_recompiles_only_when_a_dependency_changed(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def get_total_and_cache_hits(base, bonus, extra, unused):
        (tmp_path / "transitive.py").write_text(f"EXTRA = {extra}")
        path, constants = tmp_path / "constants.py", CONSTANTS.format(base, bonus, unused)
        if not path.exists() or path.read_text() != constants:
            path.write_text(constants)
        return subprocess.check_output([sys.executable, "-B", "program.py"], cwd=tmp_path).split()

    assert get_total_and_cache_hits(1, 10, 100, unused=0) == [b"111", b"0"]
    assert get_total_and_cache_hits(1, 10, 200, unused=0) == [b"211", b"0"]
    assert get_total_and_cache_hits(1, 10, 200, unused=5) == [b"211", b"1"]
    assert get_total_and_cache_hits(2, 20, 200, unused=5) == [b"222", b"0"]


def test_a_kernel_captures_globals_when_its_environment_is_constructed(monkeypatch):
    before = make_line_env(-1)
    monkeypatch.setitem(globals(), "STEP_REWARD", 7.0)
    steps = [
        env.step(FIRST_LANE, np.zeros((1, 1), np.float32)) for env in (before, make_line_env(-1))
    ]
    assert [step.rewards[0] for step in steps] == [1, 7]


def test_the_cache_key_covers_closures_options_and_overloads():
    def compute_key(scale=1, fastmath=False, wave=np.sin, overloaded=1):
        def stub():
            raise NotImplementedError

        numba.extending.overload(stub)(lambda: lambda: overloaded)
        helper = numba.njit(fastmath=fastmath)(lambda x: scale * wave(x))
        return CompilationDependencies(lambda x: helper(x) + stub()).key

    edits = [{}, {"scale": 2}, {"fastmath": True}, {"wave": np.cos}, {"overloaded": 2}]
    assert len({compute_key(**edit) for edit in edits}) == len(edits)
    assert compute_key() == compute_key()


@pytest.mark.parametrize("callback", [None, lambda lanes, episodes: None])
@pytest.mark.parametrize(
    ("error_position", "skill", "message"),
    [
        (3, Skill.from_actions("forward", [1]), "`step` kernel raised ValueError: The simulator"),
        (3, Skill.scripted("forward", lambda observation: 1), "`step` kernel raised ValueError"),
        (
            -1,
            Skill.compiled("failing", raise_at_step_2),
            "skill raised IndexError: Step 2 is too far",
        ),
    ],
)
def test_a_kernel_that_raises_stops_the_run(error_position, skill, message, callback):
    env = SkillEnv(make_line_env(error_position), [skill], Objective())
    actor = NetworkActor(make_glorot_network([1, 1], np.random.default_rng(0)))
    with pytest.raises(UserCodeError, match=message):
        collect(env, Policy(actor, Normalizer.identity(1)), np.arange(2), callback)
