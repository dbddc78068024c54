"""TRPO's adjustments for densely rewarded control of a continuous state, one step per decision.

A Monte Carlo return over hundreds of rewarded steps has high variance, so the adjusted settings
rely more on the critic.
"""

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.settings import TRPOSettings
from asa_garage.learners.trpo.exploration import compute_short_horizon_returns
from asa_garage.numerics.rows import find_unique_rows

_SETTING_MULTIPLIERS = {"gae_lambda": 0.97, "critic_steps": 3, "entropy": 0.1}
#: Consecutive steps are strongly correlated, so this many suffice to estimate the Fisher matrix.
_MAX_FISHER_SAMPLES = 500
#: Observations count as unique if this fraction of the first `_UNIQUENESS_SAMPLE_SIZE` are.
_MIN_UNIQUE_FRACTION = 0.95
_UNIQUENESS_SAMPLE_SIZE = 256


def is_fine_control(batch: TransitionBatch) -> bool:
    """Return True if all durations are 1, most rewards are nonzero and observations are unique."""
    if (batch.durations != 1).any() or np.mean(batch.rewards != 0) <= 0.5:
        return False
    sample = batch.observations[:_UNIQUENESS_SAMPLE_SIZE]
    return len(find_unique_rows(sample)[0]) >= _MIN_UNIQUE_FRACTION * len(sample)


def adapt_settings_to_fine_control(settings: TRPOSettings, step_count: int) -> TRPOSettings:
    """Return a copy of `settings` for a fine-control batch of `step_count` transitions."""
    changes = {
        name: multiplier * getattr(settings, name)
        for name, multiplier in _SETTING_MULTIPLIERS.items()
    }
    fisher_fraction = min(settings.fisher_share, _MAX_FISHER_SAMPLES / step_count)
    return settings.model_copy(update=changes | {"fisher_share": fisher_fraction})


def has_constant_step_cost(batch: TransitionBatch) -> bool:
    """Return True for a fine-control batch with one negative reward value and no termination.

    The critic's advantages for such a batch are only noise.
    """
    is_constant_cost = batch.rewards.min() == batch.rewards.max() < 0
    return bool(is_constant_cost and not batch.terminated.any() and is_fine_control(batch))


def compute_dispersion_advantages(batch: TransitionBatch) -> np.ndarray:
    """Return advantages, shape (N,), for increasing the standardized distance from the mean."""
    observations = batch.observations
    z_scores = (observations - observations.mean(axis=0)) / (observations.std(axis=0) + 1e-8)
    distance_changes = np.diff(np.linalg.norm(z_scores, axis=1).astype(float), append=0)
    distance_changes[np.cumsum(batch.lengths) - 1] = 0
    return compute_short_horizon_returns(distance_changes, batch.lengths)
