"""The extension points: new kinds of policy, termination condition and initiation set."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from toys import Line, to_comparable

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.initiation import InitiationSet
from asa_garage.skills.kernel_controller import KernelController
from asa_garage.skills.kinds import CONDITION_KINDS, INITIATION_KINDS, POLICY_KINDS
from asa_garage.skills.policy import SkillPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import EndRegions, Termination, TerminationCondition
from asa_garage.tasks.catalogue import load_task


def _act_while_below(parameters, observation, memory, step, key, action):
    action[0] = 0
    return step < observation[-1]


@POLICY_KINDS.register
@dataclass(frozen=True)
class CountingPolicy(SkillPolicy):
    """Stops after `steps`, which its encoder appends to the observation."""

    kind = "test-counting"
    steps: int

    def to_record(self):
        return {"steps": self.steps}

    @classmethod
    def from_record(cls, record, load_skill):
        return cls(record["steps"])

    def bind(self, name, env, termination):
        return [
            KernelController(
                name=name,
                termination=termination,
                kernel=_act_while_below,
                parameters=np.zeros(0, np.float32),
                encoder=lambda rows: np.column_stack([rows, np.full(len(rows), self.steps)]),
            )
        ]


@POLICY_KINDS.register
@dataclass(frozen=True, eq=False)
class SharedLinearPolicy(SkillPolicy):
    """Greedy on row `index` of logits (skills, actions) that several skills share."""

    kind = "test-shared"
    logits: np.ndarray
    index: int

    def to_record(self):
        return {"logits": self.logits, "index": self.index}

    @classmethod
    def from_record(cls, record, load_skill):
        return cls(record["logits"], record["index"])

    def bind(self, name, env, termination):
        return [SharedLinearController(name=name, termination=termination, policy=self)]


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedLinearController(Controller):
    policy: SharedLinearPolicy

    def make_runner(self, env, lanes):
        return SharedLinearRunner(self, env, lanes)


class SharedLinearRunner(PolicyRunner):
    def select_actions(self, slots):
        policy = self.controller.policy
        return slots, np.full((len(slots), 1), policy.logits[policy.index].argmax(), np.float32)


@dataclass(frozen=True)
class Threshold:
    value: float

    def to_record(self):
        return {"value": self.value}

    @classmethod
    def from_record(cls, record):
        return cls(record["value"])


@CONDITION_KINDS.register
class HasIncreased(Threshold, TerminationCondition):
    kind = "test-increased"

    def is_met(self, start_observations, observations):
        return (observations - start_observations)[:, 0] >= self.value


@INITIATION_KINDS.register
class IsBelow(Threshold, InitiationSet):
    kind = "test-below"

    def contains(self, observations):
        return observations[:, 0] < self.value


class UnstorableCondition(TerminationCondition):
    def is_met(self, start_observations, observations):
        return np.ones(len(observations), bool)


class UnstorableSet(InitiationSet):
    def contains(self, observations):
        return np.ones(len(observations), bool)


LOGITS = np.array([[1.0, 0.0], [0.0, 1.0]])
ADVANCE = Skill("advance", SharedLinearPolicy(LOGITS, 1), Termination(9))


def run_decisions(skills, decisions):
    """Return the durations on `Line` of `decisions`, each a list with a skill index per lane."""
    env, lanes = SkillEnv(as_batch_env(Line), skills, Objective(max_steps=99)), np.arange(2)
    env.reset(lanes, lanes)
    return [env.step(lanes, np.float32(row)[:, None]).durations.tolist() for row in decisions]


def test_a_registered_policy_kind_survives_a_round_trip():
    parts = [Skill(f"count {steps}", CountingPolicy(steps), Termination(9)) for steps in (2, 3)]
    macro = Skill.sequence("both", parts)
    assert Skill.from_record(macro.to_record()) == macro
    with pytest.raises(AsaError, match="unknown kind 'other'"):
        Skill.from_record({"name": "x", "kind": "other"})


def test_a_kernel_with_an_encoder_gets_its_output_and_has_no_skill_table():
    skill = Skill("three", CountingPolicy(3), Termination(9))
    env = SkillEnv(load_task("rooms-small").env(), [skill], Objective())
    env.reset(FIRST_LANE, np.array([1]))
    assert env.table is None
    assert env.step(FIRST_LANE, np.zeros((1, 1), np.float32)).durations == [3]


@pytest.mark.parametrize(
    "skill",
    [
        ADVANCE,
        Skill.from_actions("fixed", [1] * 9),
        Skill.scripted("scripted", lambda observation: 1),
        Skill.from_policy("batched", lambda observations: np.ones(len(observations), int)),
    ],
    ids=lambda skill: skill.name,
)
def test_a_condition_compares_with_the_observation_at_each_start(skill):
    skills = [skill.replace_termination(condition=HasIncreased(3)), Skill.from_actions("one", [1])]
    assert run_decisions(skills, [[0, 1], [0, 0]]) == [[3, 1], [3, 3]]


def test_a_condition_allows_one_step_and_the_timeout_still_applies():
    immediate = ADVANCE.replace_termination(condition=HasIncreased(0))
    never = ADVANCE.replace_policy(index=0).replace_termination(condition=HasIncreased(1))
    assert run_decisions([immediate, replace(never, name="never")], [[0, 1]]) == [[1, 9]]


def test_a_skill_with_a_condition_has_no_skill_table():
    skill = Skill.random("random", 3).replace_termination(condition=HasIncreased(1))
    assert SkillEnv(load_task("rooms-small").env(), [skill], Objective()).table is None


def test_registered_components_survive_a_skill_file(tmp_path):
    skill = replace(ADVANCE.replace_termination(condition=HasIncreased(3)), initiation=IsBelow(5))
    skill.save(tmp_path / "advance.skill")
    loaded = Skill.load(tmp_path / "advance.skill")
    assert to_comparable(loaded.to_record()) == to_comparable(skill.to_record())
    assert loaded.initiation.contains(np.array([[4.0], [5.0]])).tolist() == [True, False]
    assert loaded.is_equivalent_to(replace(skill, name="other"))
    assert not loaded.is_equivalent_to(replace(skill, initiation=IsBelow(6)))


def test_the_default_initiation_set_contains_every_observation():
    assert ADVANCE.initiation.contains(np.zeros((2, 5))).tolist() == [True, True]


@pytest.mark.parametrize(
    "skill",
    [
        ADVANCE.replace_termination(stop=lambda trace: True),
        ADVANCE.replace_termination(condition=UnstorableCondition()),
        replace(ADVANCE, initiation=UnstorableSet()),
    ],
)
def test_a_skill_with_any_code_component_is_stored_only_by_name(skill, tmp_path):
    assert skill.to_record() == {"name": "advance", "kind": "code"}
    with pytest.raises(AsaError, match="'advance' is Python code"):
        Skill.sequence("macro", [skill]).save(tmp_path / "macro.skill")


def test_unsupported_termination_criteria_are_rejected():
    with pytest.raises(AsaError, match="need a NeuralPolicy"):
        ADVANCE.replace_termination(stall_timeout=2)
    with pytest.raises(AsaError, match="max_steps from 1 to 10,000,000, got None"):
        ADVANCE.replace_termination(max_steps=None)
    with pytest.raises(AsaError, match="is a macro"):
        Skill.sequence("macro", [ADVANCE]).replace_termination(max_steps=3)
    regions = EndRegions(np.zeros((1, 2)), np.ones(2))
    with pytest.raises(AsaError, match="does not fit"):
        ADVANCE.replace_termination(condition=regions).bind(as_batch_env(Line))


def test_fixed_actions_end_at_the_timeout_or_the_last_action():
    fixed = Skill.from_actions("fixed", [1] * 4)
    skills = [replace(fixed, name=str(steps), termination=Termination(steps)) for steps in (2, 9)]
    assert run_decisions(skills, [[0, 1]]) == [[2, 4]]
