"""The `asa train`, `asa resume`, `asa eval` and `asa settings` commands."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from asa_garage.cli.options import (
    AcceptChangedTaskOption,
    AssignmentsOption,
    ConfigOption,
    IterationsOption,
    JsonOption,
    PresetOption,
    RunArgument,
    RunTaskOption,
    SkillFilesOption,
    SnapshotOption,
    StepsOption,
    TaskArgument,
    collect_settings,
)
from asa_garage.cli.progress import show_training_progress
from asa_garage.cli.terminal import console, print_to_stderr, quote_path
from asa_garage.core.formatting import format_number

if TYPE_CHECKING:
    from asa_garage.runs.run import Run

#: `asa eval` omits skills whose usage would round to 0%.
_MIN_DISPLAYED_USAGE = 0.005


def train_agent(
    task: TaskArgument,
    seed: Annotated[int | None, Option(help="By default, 1.")] = None,
    output_directory: Annotated[
        Path | None,
        Option(
            "--out", metavar="DIR", help="A new or empty directory. By default, one in data/local."
        ),
    ] = None,
    preset: PresetOption = None,
    method: Annotated[
        str | None,
        Option(help="asa (the default), search, base, macro, ideal, bad, flat, hippo, habs..."),
    ] = None,
    iterations: IterationsOption = None,
    steps: StepsOption = None,
    workers: Annotated[int | None, Option(help="Processes that sample a slow environment.")] = None,
    skills: SkillFilesOption = None,
    demonstrations: Annotated[
        Path | None,
        Option(metavar="PATH", help="The directory of a Minari data set to learn from."),
    ] = None,
    config: ConfigOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Train an agent, adding the skills that it lacks."""
    from asa_garage.api import train_from_config
    from asa_garage.runs.directory import RunDirectory
    from asa_garage.runs.training import configure_run, get_default_output_directory

    settings = collect_settings(
        config,
        assignments,
        iterations=iterations,
        steps=steps,
        skills=skills or None,
        demonstrations=demonstrations,
        seed=seed,
        preset=preset,
        method=method,
        workers=workers,
    )
    loaded_task, run_config = configure_run(task, settings)
    output_directory = output_directory or get_default_output_directory(run_config)
    RunDirectory(output_directory).require_empty()
    console.print(
        f"Training {run_config.method} on {task} with seed {run_config.seed}, "
        f"into {output_directory}"
    )
    with show_training_progress(output_directory, run_config):
        run = train_from_config(loaded_task, run_config, output_directory)
    _print_run_summary(run)


def resume_training(
    run_path: RunArgument,
    iterations: Annotated[
        int | None, Option(help="The total number of iterations. By default, the run's setting.")
    ] = None,
    steps: Annotated[int | None, Option(help="A new total budget of primitive steps.")] = None,
    assignments: AssignmentsOption = None,
    task: RunTaskOption = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Continue a run in place, from its latest snapshot."""
    from asa_garage import api
    from asa_garage.runs.changes import apply_overrides
    from asa_garage.runs.run import Run

    run = Run(run_path, task, accept_changed_task=accept_changed_task)
    settings = collect_settings(None, assignments, iterations=iterations, steps=steps)
    with show_training_progress(run_path, apply_overrides(run.config, settings)):
        api.resume(run, settings=settings)
    _print_run_summary(run)


def evaluate_run(
    run_path: RunArgument,
    episodes: Annotated[int, Option(min=1, max=10**6)] = 1200,
    seed: Annotated[int, Option(min=0)] = 0,
    greedy: Annotated[
        bool, Option("--greedy", help="Always take the most probable action.")
    ] = False,
    as_json: JsonOption = False,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Also record the first episodes, as .gif or .mp4.")
    ] = None,
    at: SnapshotOption = None,
    task: RunTaskOption = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Evaluate a run's final policy on new episodes."""
    from asa_garage.runs.run import Run

    if video:
        from asa_garage.report.video import require_video_path, write_video

        require_video_path(video)
    run = Run(run_path, task, accept_changed_task=accept_changed_task)
    agent = run.agent(at, greedy)
    if at is None and not run.directory.summary_path.exists():
        print_to_stderr(
            f"The run has not finished. This is its snapshot at iteration {run.snapshots[-1]}."
        )
    metrics = agent.evaluate(episodes, seed)
    if video:
        write_video(agent, video, episodes, seed)
    if as_json:
        print(json.dumps(metrics))
        return
    skill_usage, achievements = metrics.pop("skill_usage"), metrics.pop("achievements", {})
    for key, value in metrics.items():
        value_text = "unknown" if value is None else format_number(value, ".3f")
        console.print(f"{key.replace('_', ' '):<18} {value_text}")
    if achievements:
        rates = ", ".join(f"{name} {rate:.3g}%" for name, rate in achievements.items())
        console.print(f"{'achievements':<18} {rates}")
    if skill_usage:
        usage_text = ", ".join(
            f"{name} {fraction:.0%}"
            for name, fraction in skill_usage.items()
            if fraction >= _MIN_DISPLAYED_USAGE
        )
        console.print(f"{'skill usage':<18} {usage_text}")


def show_settings() -> None:
    """List every setting, with its default, as a config file."""
    from asa_garage.runs.reference import format_settings_reference

    print(format_settings_reference(), end="")


def _print_run_summary(run: "Run") -> None:
    from asa_garage.acquisition.candidate import format_sequence
    from asa_garage.report.progress_monitor import format_status

    summary = run.summary
    last_row = {key: values[-1] for key, values in run.progress.items() if len(values)}
    console.print(
        f"Trained for {summary['iterations']} iterations and "
        f"{summary['total_primitive_steps']:,} primitive steps. "
        f"Last batch: {format_status(last_row)}."
    )
    for skill in summary["skills_added"]:
        name, sequence = skill["name"], skill["sequence"]
        events = (event for event in summary.get("events", ()) if event.get("name") == name)
        family = next((event["family"] for event in events if "family" in event), ())
        origin = f"for {format_sequence(sequence, family)}" if sequence else "from solutions"
        suffix = ", still on probation" if name in summary.get("on_probation", ()) else ""
        console.print(f"New skill: {name} {origin}{suffix}")
    if effects := summary.get("effects"):
        for name in effects["skills"]:
            console.print(f"New skill: {name}")
        outcome = "uses these effect skills, as they were significantly better"
        if not effects["accepted"]:
            outcome = "does not use these effect skills, as they were not significantly better"
        console.print(f"The final policy {outcome} than the branch without them.")
    if "why_no_skill" in summary:
        console.print(f"No skill was added. {summary['why_no_skill']}")
    if "memory_hint" in summary:
        console.print(summary["memory_hint"])
    console.print(f"Report: {run.path / 'report.html'}")
    if summary["skills_added"] or effects:
        console.print(f"Show its skills with: asa skills {quote_path(run.path)}")
    console.print(f"Evaluate it with: asa eval {quote_path(run.path)}")
