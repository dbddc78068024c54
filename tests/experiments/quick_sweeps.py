"""Small arms and helper functions for sweep tests."""

from asa_garage.experiments.arms import Arm
from asa_garage.experiments.sweep import SweepObserver
from asa_garage.runs.run import Run

SETTINGS = {
    "preset": "thesis",
    "iterations": 5,
    "batch_size": 400,
    "snapshots.every": 2,
    "objective.max_decisions": 20,
    "asa.trigger_at": [3],
    "skill": {"iterations": 2, "batch_size": 100, "max_steps": 5, "min_success": 0},
}
BASE_ARM, ASA_ARM = Arm("base", SETTINGS | {"method": "base"}), Arm("asa", SETTINGS)
#: HiPPO builds no TensorFlow graph, so it is the fastest method.
HIPPO_ARM = Arm(
    "hippo", {"method": "hippo", "iterations": 1, "batch_size": 40, "objective.max_steps": 9}
)


class RecordingObserver(SweepObserver):
    """Records the runs that finished and the runs that lost their worker."""

    def __init__(self):
        self.finished_entries, self.lost_entries = [], []

    def on_run_finished(self, directory, entry):
        self.finished_entries.append(entry)

    def on_worker_lost(self, entry):
        self.lost_entries.append(entry)


def read_comparable_log(path):
    """Return a run's progress columns without `EpochTime`, as bytes so that NaNs compare equal."""
    return {key: log.tobytes() for key, log in Run(path).progress.items() if key != "EpochTime"}
