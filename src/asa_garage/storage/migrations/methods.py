"""Upgrade the states of the built-in methods from formats 1 and 2."""

from collections.abc import Callable
from typing import Any

from asa_garage.storage.migrations.acquisition import (
    migrate_acquisition,
    migrate_miner,
    migrate_probation,
)
from asa_garage.storage.migrations.common import migrate_normalizer, rename_keys
from asa_garage.storage.migrations.learners import migrate_critic, migrate_learner
from asa_garage.storage.migrations.skill_records import migrate_skill_record

State = dict[str, Any]

_ABSTRACTION_RENAMES = {
    "anchor": "lattice_origin",
    "cells": "visited_cells",
    "tallies": "outcome_statistics",
    "sides": "side_lengths",
}


def migrate_method(state: Any) -> Any:
    """Return a built-in method's state in format 3, and a user's method's state unchanged."""
    stored_keys = set(state) if isinstance(state, dict) else set()
    for schema, (keys, migrate) in _MIGRATIONS.items():
        if keys <= stored_keys:
            return {"schema": schema, **migrate(state)}
    return state


def _migrate_asa(state: State) -> State:
    renames = {"scaling": "normalizer", "ledger": "acquisition", "trial": "probation"}
    return rename_keys(state, renames) | {
        "new_skills": [migrate_skill_record(record) for record in state["new_skills"]],
        "normalizer": migrate_normalizer(state["scaling"]),
        "learner": migrate_learner(state["learner"]),
        "sampler": {"decisions": 0, **state["sampler"]},
        "miner": migrate_miner(state["miner"]),
        "acquisition": migrate_acquisition(state["ledger"]),
        "probation": state["trial"] and migrate_probation(state["trial"]),
    }


def _migrate_flat(state: State) -> State:
    return rename_keys(state, {"scaling": "normalizer"}) | {
        "normalizer": migrate_normalizer(state["scaling"]),
        "learner": migrate_learner(state["learner"]),
    }


def _migrate_hippo(state: State) -> State:
    return rename_keys(state, {"scaling": "normalizer", "fitter": "optimizer"}) | {
        "normalizer": migrate_normalizer(state["scaling"]),
        "critics": [migrate_critic(critic) for critic in state["critics"]],
    }


def _migrate_online_method(state: State) -> State:
    migrated = rename_keys(state, {"steps": "steps_taken", "passes": "consecutive_passes"})
    scaling = migrated.pop("scaling", None)
    if scaling is None:  # Format 1 always normalized by the declared bounds.
        return migrated | {"normalizer": None, "normalizer_fitter": None}
    bounds_checked, reward_seen, frozen = map(bool, scaling["flags"])
    return migrated | {
        "normalizer": migrate_normalizer(scaling["scaler"]),
        "normalizer_fitter": {
            "observed_range": scaling["seen"],
            "min_coverage": scaling["shares"],
            "bounds_checked": bounds_checked,
            "reward_seen": reward_seen,
            "frozen": frozen,
        },
    }


def _migrate_flat_value(state: State) -> State:
    return _migrate_online_method(state) | {"learner": migrate_learner(state["learner"])}


def _migrate_habs(state: State) -> State:
    renames = {"top": "top_learner", "subpolicies": "subpolicy_learners"}
    abstraction = rename_keys(state["abstraction"], _ABSTRACTION_RENAMES)
    return rename_keys(_migrate_online_method(state), renames) | {
        "top_learner": migrate_learner(state["top"]),
        "subpolicy_learners": [migrate_learner(learner) for learner in state["subpolicies"]],
        "classifier": rename_keys(state["classifier"], {"wins": "assignment_counts"}),
        "abstraction": abstraction and {"side_lengths": None, **abstraction},
    }


_PRIMITIVE_KEYS = {"seed", "scaling", "steps_taken", "sampler"}
_ONLINE_KEYS = {"seed", "steps", "passes"}
#: Those formats have no `schema` tag, so the keys identify a method.
_MIGRATIONS: dict[str, tuple[set[str], Callable[[State], State]]] = {
    "asa": ({"skill_names", "new_skills", "miner", "ledger"}, _migrate_asa),
    "flat": (_PRIMITIVE_KEYS | {"learner"}, _migrate_flat),
    "hippo": (_PRIMITIVE_KEYS | {"fitter", "critics"}, _migrate_hippo),
    "flat_value": (_ONLINE_KEYS | {"learner"}, _migrate_flat_value),
    "habs": (_ONLINE_KEYS | {"top", "subpolicies", "classifier", "abstraction"}, _migrate_habs),
}
