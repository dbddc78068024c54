"""Convert the output of a user's function or module to native actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.batch import BatchEnv, EnumeratedActionSpace, decode_actions
from asa_garage.numerics.network import sample_categories

#: A non-negative row is a probability vector if its sum is this close to 1. Float16 needs more.
_SUM_TOLERANCE, _HALF_PRECISION_SUM_TOLERANCE = 1e-4, 1e-2


def convert_to_actions(
    outputs: Any, env: BatchEnv, lanes: np.ndarray, keys: np.ndarray, greedy: bool
) -> Any:
    """Return one native action for each lane.

    Args:
        outputs: Actions, a distribution, or a row of logits or probabilities for each lane.
        env: Provides the action space and any action masks.
        lanes: The N lanes that `outputs` is for.
        keys: A random key for each lane, shape (N,).
        greedy: Take the mode instead of sampling.

    Raises:
        ValueError: If `outputs` is none of those, or has NaN logits.
    """
    space = env.action_space
    if hasattr(outputs, "sample"):
        logits = _get_categorical_logits(outputs, space, len(lanes))
        if logits is None:
            return _compute_mode(outputs) if greedy else _to_array(outputs.sample())
    else:
        if isinstance(outputs, tuple) and len(getattr(outputs[0], "shape", ())):
            raise ValueError(
                f"it returned a tuple of {len(outputs)} arrays. Return only the actions or "
                "logits, or take a `state` argument and return `(actions, state)`"
            )
        values = _to_array(outputs)
        if not _has_column_per_action(values.shape, space, len(lanes)):
            return values
        is_half_precision = "float16" in str(getattr(outputs, "dtype", ""))
        logits = _convert_to_logits(
            values, _HALF_PRECISION_SUM_TOLERANCE if is_half_precision else _SUM_TOLERANCE
        )
    logits = np.array(logits, np.float32, order="C")
    if not (is_valid := np.isfinite(logits.max(axis=1))).all():
        raise ValueError(
            f"its logits must have a finite maximum and no NaN, got {logits[is_valid.argmin()]}"
        )
    if (masks := env.action_masks(lanes)) is not None:
        logits[~masks] = -np.inf
        if np.isinf(logits.max(axis=1)).any():
            raise ValueError("it gives probability 0 to every action that the action mask allows")
    return decode_actions(space, sample_categories(logits, keys, greedy))


def _to_array(values: Any) -> np.ndarray:
    if not hasattr(values, "detach"):
        return np.asarray(values)
    values = values.detach().cpu()
    return np.asarray(values.float() if "bfloat16" in str(values.dtype) else values)


def _has_column_per_action(shape: tuple[int, ...], space: spaces.Space[Any], count: int) -> bool:
    if isinstance(space, EnumeratedActionSpace) and shape[1:] == space.native_space.shape:
        return False
    return isinstance(space, spaces.Discrete) and space.n > 1 and shape == (count, space.n)


def _convert_to_logits(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Take the logarithm of each row of `values` (N, K) that is a probability vector."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sums = values.sum(axis=1, dtype=np.float64)
        is_probability = (values >= 0).all(axis=1) & (np.abs(sums - 1) <= tolerance)
        return np.where(is_probability[:, None], np.log(values, dtype=np.float64), values)


def _get_categorical_logits(distribution: Any, space: spaces.Space[Any], count: int) -> Any:
    """Return logits (count, space.n) if `distribution` is categorical over `space`, else None."""
    is_categorical = any("Categorical" in cls.__name__ for cls in type(distribution).__mro__)
    logits = getattr(distribution, "logits", None) if is_categorical else None
    if logits is None or not isinstance(space, spaces.Discrete):
        return None
    logits = _to_array(logits)
    if logits.shape == (count, space.n):
        return logits
    if isinstance(space, EnumeratedActionSpace):
        return None
    raise ValueError(
        f"its distribution must have logits of shape {(count, int(space.n))} for {space}, got "
        f"{logits.shape}"
    )


def _compute_mode(distribution: Any) -> np.ndarray:
    return _to_array(_compute_mode_tensor(distribution))


def _compute_mode_tensor(distribution: Any) -> Any:
    """Return the mode. For a transformed distribution, return the transform of its base's mode."""
    try:
        mode = distribution.mode
    except NotImplementedError:
        if not hasattr(distribution, "base_dist"):
            raise ValueError(
                f"deterministic=True needs a mode, and a {type(distribution).__name__} has none. "
                "Return the actions instead"
            ) from None
        mode = _compute_mode_tensor(distribution.base_dist)
        for transform in getattr(distribution, "transforms", ()):
            mode = transform(mode)
    mode = mode() if callable(mode) else mode
    if not hasattr(mode, "isnan") or not mode.isnan().any():
        return mode
    # PyTorch's mode is NaN where it is not unique, as for a uniform or a fair Bernoulli.
    mean = distribution.mean
    return mode.where(~mode.isnan(), mean.round() if distribution.support.is_discrete else mean)
