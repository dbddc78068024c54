"""Minimal valid records."""


def make_snapshot(**overrides):
    """Return the snapshot content of a user's own method with an empty state."""
    return {
        "iteration": 1,
        "total_iterations": 1,
        "batch_size": 100,
        "total_primitive_steps": 100,
        "step_budget": 0,
        "truncated_iteration": None,
        "milestones": [],
        "changes": [],
        "has_mlp_top_policy": False,
        "objective": None,
        "task": None,
        "method": {},
    } | overrides
