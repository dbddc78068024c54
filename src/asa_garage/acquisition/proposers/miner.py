"""The sampler hook that mines sequences of skills."""

from typing import Any

import numpy as np

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.decision_log import DecisionLog
from asa_garage.acquisition.proposers.families import mine_family
from asa_garage.acquisition.proposers.scores import Score
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.policies.normalizer import Normalizer


class SequenceMiner:
    """Keeps the last two batches and mines them lazily, since most are never needed.

    Args:
        score: Ranks the sequences.
        env: The environment that the batches come from. Two observations count as equal if they
            are equal under the normalizer that it had when they were sampled.
    """

    def __init__(self, score: Score, env: HierarchizedEnv) -> None:
        self._score, self._env = score, env
        #: Latest first. A batch is replaced by its log on first use.
        self._batches: list[tuple[TransitionBatch, Normalizer] | DecisionLog] = []

    def __call__(self, batch: TransitionBatch) -> None:
        """Keep `batch`, which has raw observations, and the batch before it."""
        self._batches = [(batch, self._env.normalizer), *self._batches[:1]]

    def clear(self) -> None:
        """Discard the batches, whose skill indices are invalid once the skills change."""
        self._batches = []

    def rank_candidates(self, age: int = 0) -> list[Candidate]:
        """Return the ranked sequences of the latest batch, or with `age=1` of the previous one."""
        if age >= len(self._batches):
            return []
        return self._score.rank(self._get_logs()[age], len(self._env.skills))

    def mine_family(self, length: int) -> Candidate | None:
        """Return the latest batch's recurring sequences of `length` skills, as one candidate."""
        if not self._batches:
            return None
        return mine_family(self._get_logs()[0], len(self._env.skills), length)

    def get_state(self) -> dict[str, Any]:
        """Return the logs of the batches, latest first."""
        return {"batches": [log.get_state() for log in self._get_logs()]}

    def set_state(self, state: dict[str, Any]) -> None:
        """Load the logs that `get_state` stored."""
        self._batches = [DecisionLog.from_state(log) for log in state["batches"]]

    def _get_logs(self) -> list[DecisionLog]:
        logs = []
        for entry in self._batches:
            if isinstance(entry, DecisionLog):
                logs.append(entry)
            else:
                batch, normalizer = entry
                if batch.observations.dtype != np.uint8:  # Unequal bytes never normalize equally.
                    batch = batch.normalize(normalizer)
                logs.append(DecisionLog.from_batch(batch))
        self._batches = list(logs)
        return logs
