"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

TaskArgument = Annotated[
    str,
    Argument(
        metavar="TASK", help="A built-in task, a Gymnasium id, file.py:function or module:function."
    ),
]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
SnapshotOption = Annotated[
    int | None, Option(metavar="ITERATION", help="The snapshot to use. By default, the latest.")
]
IterationsOption = Annotated[
    int | None, Option(help="The number of iterations. By default, the task's setting.")
]
StepsOption = Annotated[
    int | None, Option(help="The budget of primitive steps per run, instead of --iterations.")
]
PresetOption = Annotated[str | None, Option(help="default or thesis.")]
RunTaskOption = Annotated[
    str | None,
    Option("--task", metavar="TASK", help="The run's task, if it has moved or a launcher ran it."),
]
AcceptChangedTaskOption = Annotated[
    bool, Option("--accept-changed-task", help="Continue even if the task has been edited.")
]
SkillFilesOption = Annotated[
    list[Path] | None,
    Option("--skills", metavar="FILE_OR_DIR", help="Skill files to start with. May be repeated."),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
AssignmentsOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting. `asa settings` lists them."),
]
SweepDirectoryOption = Annotated[
    Path,
    Option(
        "--out", metavar="DIR", help="A new directory, or an existing one to add its missing runs."
    ),
]
SweepWorkersOption = Annotated[
    int | None, Option(min=1, max=4096, help="Concurrent runs. By default, one per core.")
]
RayAddressOption = Annotated[
    str | None, Option(metavar="RAY", help="A Ray cluster to run on. By default, this machine.")
]


def collect_settings(
    config_path: Path | None, assignments: list[str] | None, **options: Any
) -> dict[str, Any]:
    """Merge the settings from the command line into one dict. Later arguments take precedence.

    Args:
        config_path: The TOML file from `--config`.
        assignments: The KEY=VALUE strings from `--set`.
        **options: Settings that have their own option. None means that it was not passed.

    Raises:
        AsaError: If the file cannot be read, or an assignment is malformed.
    """
    from asa_garage.runs.config import merge_settings, parse_assignments, read_settings

    option_settings = {key: value for key, value in options.items() if value is not None}
    file_settings = read_settings(config_path) if config_path else {}
    return merge_settings([file_settings, parse_assignments(assignments or []), option_settings])
