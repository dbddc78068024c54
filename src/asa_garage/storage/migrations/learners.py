"""Upgrade the states of the built-in learners from formats 1 and 2."""

from typing import Any

from asa_garage.storage.migrations.common import rename_keys

_VALUE_KEYS = {"network", "since_reward"}
_DQN_KEYS = _VALUE_KEYS | {"target", "squares", "replay", "updates", "key"}
#: Those formats have no `schema` tag, so the keys identify a learner. The first match applies.
_KEYS_BY_SCHEMA = {
    "trpo": {"policy", "critic", "annealed", "seed"},
    "garage": {"policy", "variables", "linear_baseline", "seed"},
    "top_dqn": _DQN_KEYS | {"surveying"},
    "double_dqn": _DQN_KEYS,
    "advantage": _VALUE_KEYS,
}
_VALUE_RENAMES = {"since_reward": "steps_since_first_reward"}
_DQN_RENAMES = _VALUE_RENAMES | {
    "target": "target_network",
    "squares": "mean_squared_gradients",
    "updates": "update_count",
    "key": "random_key",
}
_RENAMES_BY_SCHEMA = {
    "trpo": {"annealed": "entropy_schedule_progress"},
    "garage": {},
    "top_dqn": _DQN_RENAMES | {"surveying": "has_new_actions"},
    "double_dqn": _DQN_RENAMES,
    "advantage": _VALUE_RENAMES,
}


def migrate_learner(state: Any) -> Any:
    """Return a built-in learner's state in format 3, and a user's learner's state unchanged."""
    stored_keys = set(state) if isinstance(state, dict) else set()
    schema = next((tag for tag, keys in _KEYS_BY_SCHEMA.items() if keys <= stored_keys), None)
    if schema is None:
        return state
    migrated = {"schema": schema, **rename_keys(state, _RENAMES_BY_SCHEMA[schema])}
    if schema == "trpo":
        migrated["critic"] = migrate_critic(state["critic"])
    elif schema in ("top_dqn", "double_dqn"):
        migrated["replay"] = rename_keys(
            state["replay"], {"largest": "max_priority", "added": "added_count"}
        )
    return migrated


def migrate_critic(state: dict[str, Any]) -> dict[str, Any]:
    """Return a critic's state in format 3."""
    return rename_keys(
        state, {"fitter": "optimizer", "mean": "return_mean", "deviation": "return_std"}
    )
