"""Render the images of the README, of Maze-bot's page and of the results page.

python docs/images/draw.py mazes
python docs/images/draw.py robot RUN      a run of `asa train maze-bot`
python docs/images/draw.py studies DIR    the directory of `asa reproduce thesis` and `baselines`
python docs/images/draw.py public DIR     the directory of `asa reproduce public`
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from asa_garage.experiments.reproduce import list_setups
from asa_garage.experiments.studies import STUDIES
from asa_garage.experiments.study_report import build_study_charts
from asa_garage.report.charts import render
from asa_garage.report.maps import build_trajectory_chart
from asa_garage.report.sweep_curves import STEPS_COLUMN, SweepLogs, build_curve_chart
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.run import Run
from asa_garage.tasks.maze_bot import maze_bot

IMAGE_DIRECTORY = Path(__file__).parent
app = typer.Typer()


@app.command("mazes")
def draw_mazes() -> None:
    """Draw the six mazes in two rows."""
    env, lanes = maze_bot().env(), np.arange(6)
    env.reset(lanes, lanes)
    margin = ((12, 12), (12, 12), (0, 0))
    lanes_by_map = np.argsort(env.get_positions(lanes)[0])
    images = [np.pad(env.render(lane), margin, constant_values=255) for lane in lanes_by_map]
    mosaic = np.vstack([np.hstack(images[:3]), np.hstack(images[3:])])
    Image.fromarray(mosaic).reduce(2).save(IMAGE_DIRECTORY / "maze-bot.png")


@app.command("robot")
def draw_trajectories(run_directory: Path) -> None:
    """Draw trajectories in mazes 4 and 5, before the first new skill and at the end of the run."""
    run = Run(run_directory)
    added_skills = run.summary["skills_added"]
    earlier_agent = run.agent(added_skills[0]["iteration"])
    new_skills, map_indices = [skill["name"] for skill in added_skills], (3, 4)
    charts = [
        build_trajectory_chart(
            "Before: three left turns for a right", earlier_agent, (), map_indices
        ),
        build_trajectory_chart(
            "After: ASA has added a skill", run.agent(), new_skills, map_indices
        ),
    ]
    (IMAGE_DIRECTORY / "before-and-after.png").write_bytes(render([charts], "png", dpi=160))


@app.command("studies")
def draw_studies(directory: Path) -> None:
    """Draw one image per study, with a row of charts for each task and preset."""
    for name in ("overall", "skill-quality", "integration", "baselines"):
        rows = []
        for setup in list_setups(STUDIES[name]):
            row = [
                replace(chart, title=f"{setup.task}, {setup.preset}: {chart.title.lower()}")
                for chart in build_study_charts(STUDIES[name], setup, directory)
            ]
            if row:
                rows.append(row)
        if rows:
            (IMAGE_DIRECTORY / f"{name}.png").write_bytes(render(rows, "png", dpi=90))


@app.command("public")
def draw_public_tasks(directory: Path) -> None:
    """Draw the learning curves of `asa` and of its control on three public tasks."""
    charts = []
    for task, control, metric, title in (
        ("reach", "base", "primitive_steps", "Reach: steps to the goal"),
        ("reacher", "base", "return", "Reacher: return"),
        ("door-key-with-no-hands", "search", "success_rate", "DoorKey with no hands: success"),
    ):
        logs = SweepLogs(SweepDirectory(directory / f"{task}-default"))
        arms = [(logs, "asa"), (logs, control)]
        charts.append(build_curve_chart(title, metric, arms, STEPS_COLUMN))
    (IMAGE_DIRECTORY / "public.png").write_bytes(render([charts], "png", dpi=110))


if __name__ == "__main__":
    app()
