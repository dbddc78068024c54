"""The `Evaluation/` columns of `progress.csv`."""

import numpy as np

from asa_garage.data.transitions import TransitionBatch


def compute_episode_metrics(
    iteration: int, batch: TransitionBatch, discount: float, reports_success: bool
) -> dict[str, float]:
    """Return garage's standard evaluation metrics for `batch`, and its mean episode lengths.

    Args:
        iteration: The value of `Evaluation/Iteration`.
        batch: Complete episodes.
        discount: The discount per transition for `Evaluation/AverageDiscountedReturn`.
        reports_success: If False, `Evaluation/SuccessRate` is NaN.
    """
    returns = batch.sum_by_episode(batch.rewards)
    metrics = {
        "Iteration": iteration,
        "NumEpisodes": len(returns),
        "AverageDiscountedReturn": batch.compute_discounted_returns(discount).mean(),
        "AverageReturn": returns.mean(),
        "StdReturn": returns.std(),
        "MaxReturn": returns.max(),
        "MinReturn": returns.min(),
        "TerminationRate": batch.terminated.mean(),
        "SuccessRate": batch.succeeded.mean() if reports_success else np.nan,
        "AverageObjective": batch.compute_objective_returns().mean(),
        "AverageDecisions": batch.lengths.mean(),
        "AveragePrimitiveSteps": batch.durations.sum() / len(returns),
    }
    return {f"Evaluation/{key}": value for key, value in metrics.items()}
