"""Fit a run's batches to its budget of primitive steps."""

#: The fraction by which a run may miss its budget in order to avoid a very small last batch.
_SLACK_FRACTION = 0.03
#: The iteration limit of a run that has a step budget instead.
UNLIMITED_ITERATIONS = 10**9


def fit_batch_to_budget(batch_size: int, steps_taken: int, step_budget: int) -> int:
    """Return the size of the next batch, or 0 if the run should end. All are in primitive steps."""
    remaining_steps, slack = step_budget - steps_taken, _SLACK_FRACTION * step_budget
    if remaining_steps > 0 and batch_size <= remaining_steps + slack:
        return batch_size
    return remaining_steps if remaining_steps > slack else 0
