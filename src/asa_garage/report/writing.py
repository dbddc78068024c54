"""Write the report of a run or a sweep."""

from pathlib import Path

from asa_garage.core.errors import AsaError
from asa_garage.report.results import Results
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.run import Run, open_run
from asa_garage.tasks.task import Task


def write_report(
    source: Run | Path | str, *, task: Task | str | None = None, accept_changed_task: bool = False
) -> Path:
    """Write `report.html` and `figures/` for a run or a sweep, and `seeds.csv` for a sweep.

    Args:
        source: A run, or the directory of a run or a sweep. The files are written into it.
        task: The run's task, if it cannot be loaded from the run's config. Ignored for a sweep.
        accept_changed_task: Whether to use a task that has changed since the run was trained.

    Returns:
        The path of `report.html`.

    Raises:
        AsaError: If `source` contains neither a sweep with a finished run nor a run with a
            completed iteration, or if its files are corrupt.
    """
    # These import Matplotlib, which would delay the reporting of an invalid setting.
    from asa_garage.report.run_page import build_run_page
    from asa_garage.report.sweep_page import build_sweep_page

    directory = source.path if isinstance(source, Run) else Path(source)
    sweep = SweepDirectory(directory)
    if sweep.list_entries():
        results = Results.from_sweep(sweep)
        page = build_sweep_page(sweep, results)
        results.write(directory / "seeds.csv")
    elif RunDirectory(directory).list_snapshots():
        page = build_run_page(open_run(source, task, accept_changed_task=accept_changed_task))
    else:
        raise AsaError(
            f"{directory} contains no sweep, and no run with a snapshot. "
            "Pass the directory of a run or a sweep."
        )
    page.write_figures(directory)
    return page.write(directory)
