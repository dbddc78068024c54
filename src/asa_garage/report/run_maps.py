"""Map charts of a run's agent, before and after its new skills were added."""

import contextlib
from collections.abc import Sequence
from typing import Any

from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.report.charts import Chart
from asa_garage.report.maps import build_endpoint_chart, build_trajectory_chart
from asa_garage.report.playback import find_map_renderer
from asa_garage.runs.run import Run

_MAX_SKILLS = 4


def build_map_charts(run: Run, added_skills: Sequence[dict[str, Any]]) -> list[Chart]:
    """Chart trajectories before and after the new skills, and the endpoints of their sequences.

    Args:
        run: The run. Its task is loaded, which executes the task's code.
        added_skills: The `skills_added` records, each with `name`, `iteration` and `sequence`.

    Returns:
        The charts, or an empty list if the task has no map.

    Raises:
        AsaError: If the task or a snapshot cannot be loaded.
        UserCodeError: If the task's code raises.
    """
    with contextlib.closing(as_batch_env(run.task.env, run.task.success)) as env:
        if find_map_renderer(env) is None:
            return []
    final_agent, charts = run.agent(), list[Chart]()
    for skill in added_skills[:_MAX_SKILLS]:
        snapshots = [iteration for iteration in run.snapshots if iteration <= skill["iteration"]]
        earlier_agent = run.agent(snapshots[-1]) if snapshots else final_agent
        if skill["name"] in earlier_agent.skill_names:
            continue  # A branch has no snapshot from before the skill that it was created with.
        if not charts:
            title = f"Before, at iteration {snapshots[-1]}"
            charts.append(build_trajectory_chart(title, earlier_agent))
        if skill["sequence"] and set(skill["sequence"]) <= set(earlier_agent.skill_names):
            title = f"The sequence for {skill['name']}"
            charts.append(build_endpoint_chart(title, earlier_agent, skill["sequence"]))
    title = f"After, at iteration {run.snapshots[-1]}"
    new_skill_names = [skill["name"] for skill in added_skills]
    charts.insert(1, build_trajectory_chart(title, final_agent, new_skill_names))
    return charts
