"""Environments with state that a short random probe does not reveal."""

import enum
import itertools
import os
from collections import deque
from dataclasses import dataclass

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    observation_space, action_space, length = spaces.Box(-1000, 1000, (1,)), spaces.Discrete(2), 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return np.float32([0]), {}

    def step(self, action):
        self.x = max(0, self.x + 2 * int(action) - 1)
        done = self.x >= self.length
        return np.float32([self.x]), done - 0.01, done, False, {"is_success": done}


class ActionRepeat(gymnasium.Wrapper):
    def step(self, action):
        for _ in range(4):
            *_, terminated, truncated, _ = result = self.env.step(action)
            if terminated or truncated:
                break
        return result


class Curriculum(Walk):
    reset_count = 0

    def reset(self, **options):
        self.length, self.reset_count = 8 + self.reset_count // 15, self.reset_count + 1
        return super().reset(**options)


class Stage(enum.Enum):
    EASY, HARD = 30, 34


@dataclass
class Schedule:
    successes: deque
    stage: Stage = Stage.EASY


class SuccessCurriculum(Walk):
    """Gets longer after two successes, which random actions never achieve."""

    def __init__(self):
        self.schedule = Schedule(deque(maxlen=2))

    def reset(self, **options):
        self.length = self.schedule.stage.value
        return super().reset(**options)

    def step(self, action):
        result = super().step(action)
        if result[2]:
            self.schedule.successes.append(np.float32(self.x))
            self.schedule.stage = Stage.HARD if len(self.schedule.successes) == 2 else Stage.EASY
        return result


class GeneratorCurriculum(Walk):
    def __init__(self):
        self.lengths = (length for length in itertools.cycle([30, 40]))

    def reset(self, **options):
        self.length = next(self.lengths)
        return super().reset(**options)


class ClassCounter(Walk):
    episodes = 0

    def reset(self, **options):
        ClassCounter.episodes += 1
        return super().reset(**options)


class LargeMap(Walk):
    """A door stays open for the rest of the episode once x = 35 is reached."""

    length = 45

    def reset(self, **options):
        self.build_map()
        return super().reset(**options)

    def build_map(self):
        self.tiles = np.ones((400, 400))

    def step(self, action):
        observation, *rest = super().step(action)
        self.tiles[0][36] *= self.x < 35
        return observation + np.float32(500 * (1 - self.tiles[0][36])), *rest


class ListMap(LargeMap):
    def __init__(self):
        self.tiles = [[1] * 200 for _ in range(200)]

    def build_map(self):
        self.tiles[0][36] = 1


class ClosureMap(LargeMap):
    def __init__(self):
        tiles = [[1] * 40]
        self.get_tiles = lambda: tiles

    tiles = property(lambda self: self.get_tiles())
    build_map = ListMap.build_map


class IncompleteStateMap(ListMap):
    def get_state(self):
        return self.x

    def set_state(self, state):
        self.x = state


_EXTERNAL_TILES = {}


class ExternalMap(LargeMap):
    """Keeps its map outside the instance, as a simulator written in C does."""

    tiles = property(lambda self: _EXTERNAL_TILES[id(self)])

    def build_map(self):
        _EXTERNAL_TILES[id(self)] = [[1] * 40]


class LateUnpicklable(Walk):
    length = 45

    def step(self, action):
        self.generator = (item for item in ()) if self.x > 30 else None
        return super().step(action)


class LateNoise(Walk):
    length = 45

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + (self.x > 30) * int.from_bytes(os.urandom(2)) / 2**16, *rest


class FrictionSlider(gymnasium.Env):
    """The floor past x = 1 gets a new friction, in the MjModel, at each reset."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))
    XML = """<mujoco><option timestep="0.01"/><worldbody>
      <geom type="box" size="1.5 1 .1" pos="-.5 0 -.1" friction="0.05" priority="1"/>
      <geom name="far" type="box" size="20 1 .1" pos="21 0 -.1" priority="1"/>
      <body pos="0 0 .05"><joint name="x" type="slide" axis="1 0 0" damping="1"/>
      <joint type="slide" axis="0 0 1"/><geom type="sphere" size=".05" mass="1"/></body>
      </worldbody><actuator><motor joint="x" gear="4"/></actuator></mujoco>"""

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(self.XML)
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.model.geom("far").friction[0] = self.np_random.uniform(0.05, 0.6)
        mujoco.mj_resetData(self.model, self.data)
        return np.zeros(2), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 4)
        speed = self.data.qvel[0]
        return np.array([self.data.qpos[0], speed]), float(speed), False, False, {}


class GrowingGravitySlider(FrictionSlider):
    def reset(self, **options):
        self.model.opt.gravity[2] *= 1.1
        return super().reset(**options)


def make_breakout():
    """Return MinAtar's Breakout, whose sticky `last_action` persists across resets."""
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)
