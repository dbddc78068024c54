"""One effect skill on its own: a policy that ends on its effect, and a learned initiation set."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from asa_garage.envs.batch import BatchEnv
from asa_garage.numerics.network import sample_categories
from asa_garage.numerics.streams import split_keys_by_row
from asa_garage.policies.effect_network import EffectNetwork
from asa_garage.policies.effects import Effect, EffectDetector
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.initiation import InitiationSet
from asa_garage.skills.policy import SkillLoader, SkillPolicy
from asa_garage.skills.spaces import make_size_mismatch_error
from asa_garage.skills.termination import Termination


@dataclass(frozen=True, eq=False)
class EffectPolicy(SkillPolicy):
    """Follows the first head of `network`, and ends the skill as soon as `effect` occurs."""

    kind = "effect"

    network: EffectNetwork
    effect: Effect

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        space, network = env.action_space, self.network
        if not (
            isinstance(space, spaces.Discrete)
            and max(self.effect.actions) < space.n == network.action_count
            and self.effect.feature < env.observation_size == network.encoder.observation_size
        ):
            raise make_size_mismatch_error(name, env)
        return [_EffectController(name=name, termination=termination, policy=self)]

    def to_record(self) -> dict[str, Any]:
        return {"network": self.network.to_record(), "effect": self.effect.to_record()}

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> Self:
        return cls(
            EffectNetwork.from_record(record["network"]), Effect.from_record(record["effect"])
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _EffectController(Controller):
    policy: EffectPolicy

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return _EffectRunner(self, env, lanes)


class _EffectRunner(PolicyRunner):
    def __init__(self, controller: _EffectController, env: BatchEnv, lanes: np.ndarray) -> None:
        super().__init__(controller, env, lanes)
        self._network = controller.policy.network
        self._detector = EffectDetector([controller.policy.effect], self._network.action_count)
        self._last_features = np.zeros((len(lanes), 1), np.float32)
        self._last_actions = np.zeros(len(lanes), np.int64)

    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observations = self.env.observe(self.lanes[slots])
        features = observations[:, self._detector.features]
        changes = features - self._last_features[slots]
        has_occurred = self._detector.detect(changes, self._last_actions[slots])[:, 0]
        self._last_features[slots] = features
        continues = ~has_occurred | (self.steps[slots] == 0)
        slots, observations = slots[continues], observations[continues]
        logits = self._network(observations, self.env.action_masks(self.lanes[slots]))[1]
        keys = split_keys_by_row(self.keys, self.steps, slots)
        actions = sample_categories(np.ascontiguousarray(logits[:, 0]), keys, False)
        self._last_actions[slots] = actions[:, 0]
        return slots, actions


@dataclass(frozen=True, eq=False)
class ValueThreshold(InitiationSet):
    """The observations at which the first head of `network` has a value of `min_value` or more."""

    kind = "value_threshold"

    network: EffectNetwork
    min_value: float

    def contains(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(self.network(observations)[0][:, 0] >= self.min_value)

    def accepts_size(self, observation_size: int) -> bool:
        return observation_size == self.network.encoder.observation_size

    def to_record(self) -> dict[str, Any]:
        return {"network": self.network.to_record(), "min_value": self.min_value}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(EffectNetwork.from_record(record["network"]), float(record["min_value"]))
