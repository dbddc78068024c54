"""Upgrade the skill acquisition parts of ASA's state from formats 1 and 2."""

from typing import Any

from asa_garage.storage.migrations.common import rename_keys
from asa_garage.storage.migrations.events import migrate_candidate, migrate_event
from asa_garage.storage.migrations.learners import migrate_learner

_DECISION_LOG_RENAMES = {
    "choices": "skill_indices",
    "origins": "observation_ids",
    "destinations": "next_observation_ids",
    "lengths": "episode_lengths",
    "went_well": "good_episode_mask",
}
_LEDGER_RENAMES = {
    "returns": "mean_returns",
    "usage": "skill_usage",
    "episode_steps": "mean_episode_steps",
    "batch_episodes": "batch_episode_count",
    "decision_steps": "mean_decision_steps",
    "last_failure": "last_failure_steps",
    "no_search_before": "next_search_step",
    "watch": "reward_monitor",
    "attempts": "generated_name_count",
    "settled_at": "last_attempt_iteration",
    "failed": "failed_sequences",
    "failures_in_a_row": "consecutive_failures",
    "fading": "fade_iterations_left",
}
_REWARD_MONITOR_RENAMES = {
    "floor": "baseline_return",
    "steps": "primitive_steps",
    "episodes": "episode_count",
    "at_floor": "baseline_episode_count",
    "is_decided": "has_enough_data",
    "limit": "time_limit",
    "falls_short": "mostly_fails",
    "is_failing": "always_fails",
    "aimless": "constant_cost_batches",
}
_PROBATION_RENAMES = {
    "control": "control_returns",
    "returns": "treatment_returns",
    "fallback": "control_learner_state",
    "cost": "primitive_steps",
    "count": "skill_count",
}
# The values of the keys that format 1 lacks.
_ACQUISITION_DEFAULTS = {
    "mean_decision_steps": 0.0,
    "wasted_steps": 0,
    "last_failure_steps": 0,
    "search_due": False,
    "next_search_step": 0,
}
_REWARD_MONITOR_DEFAULTS = {
    "has_library": False,
    "baseline_return": None,
    "primitive_steps": 0,
    "episode_count": 0,
    "baseline_episode_count": 0,
    "has_enough_data": False,
    "step_reward": 0.0,
    "best_return": 0.0,
    "time_limit": 0,
    "mostly_fails": False,
    "always_fails": False,
    "constant_cost_batches": 0,
}
_PROBATION_DEFAULTS = {"primitive_steps": 0, "skill_count": 1}


def migrate_miner(state: dict[str, Any]) -> dict[str, Any]:
    """Return the sequence miner's state in format 3."""
    return {"batches": [rename_keys(log, _DECISION_LOG_RENAMES) for log in state["batches"]]}


def migrate_acquisition(ledger: dict[str, Any]) -> dict[str, Any]:
    """Return the `AcquisitionRecord` for what those formats stored under `ledger`."""
    state = _ACQUISITION_DEFAULTS | rename_keys(ledger, _LEDGER_RENAMES)
    state.pop("total_steps", None)  # It duplicated the method's `steps_taken`.
    reward_monitor = rename_keys(ledger.get("watch", {}), _REWARD_MONITOR_RENAMES)
    return state | {
        "reward_monitor": _REWARD_MONITOR_DEFAULTS | reward_monitor,
        "shortlist": [migrate_candidate(candidate) for candidate in ledger["shortlist"]],
        "events": [migrate_event(event) for event in ledger["events"]],
    }


def migrate_probation(trial: dict[str, Any]) -> dict[str, Any]:
    """Return the `ProbationRecord` for what those formats stored under `trial`."""
    state = _PROBATION_DEFAULTS | rename_keys(trial, _PROBATION_RENAMES)
    return state | {"control_learner_state": migrate_learner(trial["fallback"])}
