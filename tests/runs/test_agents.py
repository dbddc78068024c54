"""A stored run's agent equals the trained one, and loads without TensorFlow."""

import json
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage import Task
from asa_garage.hierarchy.rollout import collect
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run, start_run

MINIGRID_ID = "minigrid:MiniGrid-Empty-5x5-v0"
CASES = {
    "flat": (MINIGRID_ID, {"method": "flat"}),
    "hippo": (MINIGRID_ID, {"method": "hippo"}),
    "dqn": ("rooms-small", {"method": "dqn"}),
    "advantage": ("rooms-small", {"method": "advantage"}),
    "habs": ("rooms-small", {"method": "habs-relative"}),
    "dqn-top": ("toys:dial", {"top.learner": "dqn"}),
}
EVALUATION_SCRIPT = """
import json, sys
from asa_garage import load_run
results = [load_run(path).evaluate(2) for path in sys.argv[1:]]
print(json.dumps([results, "tensorflow" in sys.modules]))
"""


def test_a_new_process_evaluates_every_method_with_no_tensorflow(tmp_path):
    runs = [
        start_run(
            *configure_run(task, settings | {"iterations": 1, "batch_size": 200}), tmp_path / name
        )
        for name, (task, settings) in CASES.items()
    ]
    command = [sys.executable, "-c", EVALUATION_SCRIPT, *(run.path for run in runs)]
    variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    results, tensorflow_loaded = json.loads(process.stdout.splitlines()[-1])
    assert not tensorflow_loaded
    assert results == [run.restore()[0].make_agent().evaluate(2, 0) for run in runs]


class LateJumpEnv(gymnasium.Env):
    """The observation is constant throughout calibration, and then jumps to 1000."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([1000 * (self.steps > 110)]), float(action), False, False, {}


@pytest.mark.parametrize(("preset", "expected_max"), [("default", 2), ("thesis", 1000)])
def test_flat_adapts_its_normalizer_to_larger_observations(preset, expected_max):
    settings = {"method": "flat", "preset": preset}
    flat, _ = build_method(*configure_run(Task(LateJumpEnv, max_steps=120), settings))
    flat.run_iteration(0, 240)
    batch = collect(flat.env, flat.make_policy(), np.arange(1))
    assert batch.normalize(flat.normalizer).observations.max() == expected_max
    flat.close()
