"""Migrations of the records that the fixtures do not contain, and of all those that they do."""

from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

from asa_garage.storage.files import read_snapshot
from asa_garage.storage.migrations.events import migrate_event
from asa_garage.storage.migrations.learners import migrate_learner
from asa_garage.storage.migrations.methods import migrate_method
from asa_garage.storage.migrations.task import migrate_task
from asa_garage.storage.schemas.files import Snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.rglob("*.snapshot")), ids=lambda path: path.parents[1].name
)
def test_every_built_in_state_gets_a_schema(path):
    method = Snapshot.model_validate(read_snapshot(path)).method
    assert isinstance(method, BaseModel) and list(method.model_extra) == ["schema"]
    for name in {"learner", "top_learner"} & set(type(method).model_fields):
        assert list(getattr(method, name).model_extra) == ["schema"]


@pytest.mark.parametrize(
    ("text", "tested_skills"),
    [
        ("Removed b: the gain is 0.5.", ["b"]),
        ("Removed b: the gain is 0.5. Those figures are for a and b together.", ["a", "b"]),
    ],
)
def test_probation_fields_are_recovered_from_the_text(text, tested_skills):
    event = {"iteration": 4, "kind": "removed", "text": text, "name": "b"}
    added = {"reason": "the gain is 0.5", "tested_skills": tested_skills}
    assert migrate_event(event) == event | added | {"total_steps": None, "usage": None}


@pytest.mark.parametrize("migrate", [migrate_method, migrate_learner, migrate_event])
@pytest.mark.parametrize("state", [{"network": 1, "steps": 2, "seed": 3}, [1, 2], None])
def test_a_users_own_record_is_unchanged(migrate, state):
    assert migrate(state) is state


def test_a_value_method_of_format_1_keeps_the_declared_bounds():
    learner = {"network": np.zeros(1), "since_reward": 5}
    state = migrate_method({"seed": 1, "steps": 9, "passes": 0, "learner": learner})
    assert (state["schema"], state["learner"]["schema"]) == ("flat_value", "advantage")
    assert state["normalizer"] is None and state["normalizer_fitter"] is None


def test_carried_state_is_migrated_only_for_an_adapted_environment():
    def make_instances(key):
        frames = {"kind": "deque", "values": [1], key: 4}
        rebound = {".history": {"kind": "list", "values": [frames]}}
        return {"0": {"rebound": rebound, "edited": {}, "models": []}}

    task = {"spaces": {}, "skills": [], "traits": {}}
    carried = {
        "instances": make_instances("most"),
        "origin": None,
        "reports_success": True,
        "restore": {"way": "own methods", "next_check": 50},
        "format_1": False,
    }
    assert migrate_task(task | {"carried": carried})["carried"] == {
        "schema": "adapted_env",
        "instances": make_instances("maxlen"),
        "observation_origin": None,
        "reports_success": True,
        "restorer": {"strategy": "state_methods", "next_check_step": 50},
    }
    assert migrate_task(task | {"carried": {"origin": 3}})["carried"] == {"origin": 3}
