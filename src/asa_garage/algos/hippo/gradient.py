"""HiPPO's clipped surrogate objective and its gradient (Li et al., 2019; thesis eq. 3.9)."""

from dataclasses import dataclass

import numpy as np

from asa_garage.algos.hippo.policy import HiPPOWeights
from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.fitting import backpropagate, compute_activations
from asa_garage.numerics.network import TANH
from asa_garage.policies.latent_actor import DECISION_COLUMN, LATENT_COLUMN, TIME_LEFT_COLUMN

#: The rows per forward pass, chosen so that a layer's outputs fit in the CPU cache.
_CHUNK_SIZE = 2048
#: Keeps the likelihood ratio of a diverged policy from overflowing.
_MAX_LOG_RATIO = 20


def make_policy_inputs(batch: TransitionBatch) -> np.ndarray:
    """Return each observation with the time left in its period, shape (N, D + 1)."""
    return np.column_stack([batch.observations, batch.actions[:, TIME_LEFT_COLUMN]])


def find_decision_steps(batch: TransitionBatch) -> np.ndarray:
    """Return the indices of the steps at which the manager selected a latent."""
    return np.flatnonzero(batch.actions[:, DECISION_COLUMN])


@dataclass(eq=False)
class _Chunk:
    """Up to `_CHUNK_SIZE` steps whose actions were sampled from the same network."""

    inputs: np.ndarray
    actions: np.ndarray
    advantages: np.ndarray
    gaussian: bool
    #: Set by the first `compute_gradient` call, whose weights are those that sampled the batch.
    old_log_likelihoods: np.ndarray | None = None

    def compute_gradient(self, network: np.ndarray, clip: float) -> np.ndarray:
        # Numba unboxes a tuple much faster than a list.
        layers = tuple(compute_activations(network, self.inputs, TANH))
        outputs = layers[-1]
        if self.gaussian:
            log_stds = network[-outputs.shape[1] :]
            noise = (self.actions - outputs) * np.exp(-log_stds)
            log_likelihoods = -(noise**2).sum(axis=1) / 2 - log_stds.sum()
            scores = noise * np.exp(-log_stds)
        else:
            selected = np.arange(len(outputs)), self.actions[:, 0].astype(int)
            logits = outputs - outputs.max(axis=1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
            log_likelihoods, scores = logits[selected], -np.exp(logits)
            scores[selected] += 1
        if self.old_log_likelihoods is None:
            self.old_log_likelihoods = log_likelihoods
        ratios = np.exp(np.minimum(log_likelihoods - self.old_log_likelihoods, _MAX_LOG_RATIO))
        is_clipped = np.sign(self.advantages) * (ratios - 1) > clip
        weights = np.where(is_clipped, 0, ratios * self.advantages).astype(np.float32)
        gradient = backpropagate(network, layers, weights[:, None] * scores, TANH)
        if self.gaussian:
            gradient[-outputs.shape[1] :] = weights @ (noise**2 - 1)
        return gradient


class SurrogateObjective:
    """The sum of min(r A, clip(r, 1 - c, 1 + c) A) over the manager's decisions and over all steps.

    Each level has its own likelihood ratio r and advantages A. With no clipping and A = G(tau), the
    gradient at the sampling weights is eq. 3.9.

    Args:
        batch: N normalized primitive steps, sampled by a `LatentActor`.
        manager_advantages: One per decision of the manager.
        skill_advantages: Shape (N,).
        gaussian: Whether primitive actions are continuous.
    """

    def __init__(
        self,
        batch: TransitionBatch,
        manager_advantages: np.ndarray,
        skill_advantages: np.ndarray,
        gaussian: bool,
    ) -> None:
        inputs, decisions = make_policy_inputs(batch), find_decision_steps(batch)
        actions, latents = batch.actions[:, :LATENT_COLUMN], batch.actions[:, LATENT_COLUMN]
        self._manager_chunks = [
            _Chunk(
                inputs[decisions[rows]],
                latents[decisions[rows], None],
                manager_advantages[rows],
                gaussian=False,
            )
            for rows in _split_into_chunks(np.arange(len(decisions)))
        ]
        self._skill_chunks = [
            (int(latent), _Chunk(inputs[rows], actions[rows], skill_advantages[rows], gaussian))
            for latent in np.unique(latents)
            for rows in _split_into_chunks(np.flatnonzero(latents == latent))
        ]

    def compute_gradient(self, weights: HiPPOWeights, clip: float) -> HiPPOWeights:
        """Return the objective's gradient, in the layout of `weights`.

        Args:
            weights: In the first call, these must be the weights that sampled the batch.
            clip: The clipping range c.
        """
        total = weights.unflatten(np.zeros_like(weights.flatten()))
        networks = weights.make_skill_networks()
        for chunk in self._manager_chunks:
            total.manager[:] += chunk.compute_gradient(weights.manager, clip)
        for latent, chunk in self._skill_chunks:
            gradient = chunk.compute_gradient(networks[latent], clip)
            total.shared[:] += gradient
            total.offsets[latent] += gradient[weights.first_layer_slice]
        return total


def _split_into_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK_SIZE, len(rows), _CHUNK_SIZE))
