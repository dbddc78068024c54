"""Export the subpolicies of a HABS run as starting skills for ASA."""

from asa_garage.algos.habs.variants import VARIANTS
from asa_garage.core.errors import AsaError
from asa_garage.runs.run import RunLike, open_run
from asa_garage.skills.skill import Skill


def habs_skills(run: RunLike, at: int | None = None) -> list[Skill]:
    """Return the subpolicies of a HABS run as skills.

    Args:
        run: A `Run` or its directory.
        at: The iteration of the snapshot to read. By default the latest.

    Raises:
        AsaError: If the run's method is not a HABS variant, or the snapshot cannot be restored.
    """
    run = open_run(run)
    if run.config.method not in VARIANTS:
        raise AsaError(
            f"{run.path} is a run of {run.config.method}, which has no subpolicies. "
            "Train one with `--method habs-relative`."
        )
    from asa_garage.algos.habs.habs import HABS  # Loads TensorFlow.

    method, env = run.restore(at)
    env.close()
    assert isinstance(method, HABS)
    return method.export_skills()
