"""Fit a normalizer to the observations that random decisions reach."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.kernel import KernelEnv
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.hierarchy.step_limit import LimitedCollector
from asa_garage.numerics.network import pack_network
from asa_garage.numerics.streams import make_episode_keys, make_generator
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import CATEGORY_COUNT, CONSTANT_FEATURE_SCALE, Normalizer
from asa_garage.policies.policy import Policy

_EPISODE_COUNT = 12
_MAX_DECISIONS = 100
#: More would make the first layer too wide to learn quickly.
_MAX_CATEGORICAL_FEATURES = 1024


@dataclass(frozen=True, eq=False)
class Calibration:
    """What random decisions show of a task's observations.

    Attributes:
        normalizer: Maps the observed range of each feature to about [-1, 1].
        half_ranges: Half of that range, shape (D,).
    """

    normalizer: Normalizer
    half_ranges: np.ndarray

    def hide_constant_features(self) -> Normalizer:
        """Return the normalizer, with features that never varied hidden until they do."""
        scale = np.where(self.half_ranges > 0, self.half_ranges, CONSTANT_FEATURE_SCALE)
        return replace(self.normalizer, scale=scale.astype(np.float32))


def calibrate(env: SkillEnv, step_budget: int = 0) -> Calibration:
    """Run a few episodes of uniformly random decisions in `env`, and measure the observations.

    Declared bounds alone would not do: they are often infinite, or far wider than the values.
    The episodes take at most a third of `step_budget`, unless that is 0.
    """
    probe = SkillEnv(env.env, env.skills, env.objective)
    probe.max_steps = min(probe.max_steps or _MAX_DECISIONS, _MAX_DECISIONS)
    size, skill_count = env.observation_size, len(env.skills)
    uniform = NetworkActor(pack_network([np.zeros((size, skill_count)), np.zeros(skill_count)]))
    keys = make_episode_keys(make_generator(0, "scaling"), _EPISODE_COUNT)
    max_steps = min(step_budget // 3, (step_budget - env.steps_taken) * 2 // 3)
    step_limit = env.steps_taken + max_steps if step_budget else UNLIMITED
    collector = LimitedCollector(probe, Policy(uniform, Normalizer.identity(size)), step_limit)
    batches = collector.collect(keys)
    batch = TransitionBatch.concatenate([*batches, *filter(None, [collector.truncated_batch])])
    observations = np.concatenate([batch.observations, batch.last_observations])

    bounds = spaces.flatten_space(env.env.observation_space)
    assert isinstance(bounds, spaces.Box)
    declared_ranges = (bounds.high.astype(float) / 2 - bounds.low.astype(float) / 2).clip(0.5, 1)
    half_ranges = np.ptp(observations, axis=0) / 2
    shift = observations.mean(axis=0, dtype=float).astype(np.float32)
    scale = np.where(half_ranges > 1e-4, half_ranges, declared_ranges).astype(np.float32)
    if env.objective.one_hot_codes and not isinstance(env.env, KernelEnv):
        categorical = _find_categorical_features(env.env.observation_space, observations)
        if 0 < categorical.sum() <= _MAX_CATEGORICAL_FEATURES:
            return Calibration(Normalizer(shift, scale, categorical), half_ranges)
    return Calibration(Normalizer(shift, scale), half_ranges)


def _find_categorical_features(space: spaces.Space[Any], observations: np.ndarray) -> np.ndarray:
    """Return a mask of the features of each integer `Box` that held only small numbers."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = list(space.values() if isinstance(space, spaces.Dict) else space)
        ends = np.cumsum([spaces.flatdim(member) for member in members])[:-1]
        blocks = np.split(observations, ends, axis=1)
        return np.concatenate(list(map(_find_categorical_features, members, blocks)))
    is_integer = isinstance(space, spaces.Box) and space.dtype.kind in "iu"
    is_small = observations.min() >= 0 and 1 < observations.max() < CATEGORY_COUNT
    return np.full(observations.shape[1], is_integer and is_small)
