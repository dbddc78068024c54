import shutil

import imageio.v3 as imageio
import numpy as np
import pytest

import asa_garage
from asa_garage.core.errors import AsaError
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.report import video
from asa_garage.report.maps import build_endpoint_chart, build_trajectory_chart
from asa_garage.report.results import METRICS
from asa_garage.report.run_curves import build_learning_charts, compute_skill_usage
from asa_garage.report.run_page import build_run_page
from asa_garage.runs.run import Run
from asa_garage.tasks.maze_bot import FORWARD, LEFT, MAZES, maze_bot


def make_forward_agent(max_decisions):
    """Return an agent that always selects `forward`, starting at (5.5, 2.5) in the first maze."""
    objective = Objective(max_decisions=max_decisions)
    env = SkillEnv(maze_bot(MAZES[:1]).env(), [LEFT, FORWARD], objective)
    actor = NetworkActor(pack_network([np.zeros((25, 2)), np.array([0, 1])]), greedy=True)
    return Agent(env, Policy(actor, Normalizer.identity(25)), env.skill_names, 1.0)


def test_learning_curve_equals_the_log_and_marks_the_new_skill(run):
    chart = build_run_page(run).sections[0].charts[0]
    np.testing.assert_array_equal(chart.lines[0].y, run.progress["Evaluation/AverageReturn"])
    steps = run.progress["TotalEnvSteps"]
    np.testing.assert_array_equal(chart.lines[0].x, steps)
    ((marker_step, name),), ((start, end, label),) = chart.markers, chart.spans
    assert (name, label) == ("skill-1", "Skill attempt")
    assert steps[2] == start < end <= marker_step < steps[3]


def test_search_event_adds_a_span_over_its_steps(run, tmp_path):
    copy = Run(shutil.copytree(run.path, tmp_path / "run"))
    snapshot = copy.directory.read_snapshot()
    search_event = {
        "iteration": 0,
        "total_steps": 90,
        "kind": "searched",
        "text": "Searched.",
        "primitive_steps": 70,
        "passed": False,
        "comparison": None,
        "source": "search",
        "solution_count": 0,
        "prior_agent": None,
    }
    snapshot["method"]["acquisition"]["events"].insert(0, search_event)
    copy.directory.write_snapshot(snapshot)
    chart = build_run_page(copy).sections[0].charts[0]
    assert chart.spans[0] == (20, 90, "Search") and chart.legend == ["Search", "Skill attempt"]


def test_figures_are_written_as_png_and_pdf(run):
    asa_garage.write_report(run)
    figures = run.path / "figures"
    assert imageio.imread(figures / "learning-return.png").shape[1] == 880
    assert (figures / "on-the-map-before-at-iteration-3.pdf").read_bytes().startswith(b"%PDF")


def test_resume_rewrites_the_report(run, tmp_path):
    copy = run.open_branch(shutil.copytree(run.path, tmp_path / "copy"))
    asa_garage.resume(copy, 6)
    assert "6 iterations" in (copy.path / "report.html").read_text()


def test_report_omits_only_maps_and_filmstrips_if_the_task_cannot_be_loaded(run):
    sections = {section.title: section for section in build_run_page(Run(run.path)).sections}
    assert "The maps could not be rendered" in sections["On the map"].text
    assert len(sections["Skills"].tables[0].rows) == 3
    (card,) = sections["Skill cards"].cards
    assert "Cost" in card.rows and not card.filmstrips


def test_write_report_rejects_a_directory_without_a_run(tmp_path):
    with pytest.raises(AsaError, match="contains no sweep"):
        asa_garage.write_report(tmp_path)


def test_restored_agent_evaluates_like_the_stored_agent(run):
    assert run.restore(5)[0].make_agent().evaluate(30, 0) == run.evaluate(30, 0)


def test_skill_usage_includes_removed_skills():
    events = [
        {"iteration": 1, "kind": "added", "name": "poor"},
        {"iteration": 2, "kind": "removed", "name": "poor"},
        {"iteration": 3, "kind": "added", "name": "good"},
    ]
    state = {"skill_counts": [1, 2, 1, 2], "skill_usage": np.array([1, 0.75, 0.25, 1, 0.5, 0.5])}
    usage = compute_skill_usage(["old"], state | {"events": events})
    assert {name: fractions.tolist() for name, fractions in usage.items()} == {
        "old": [1, 0.75, 1, 0.5],
        "poor": [0, 0.25, 0, 0],
        "good": [0, 0, 0, 0.5],
    }


def test_trajectory_has_an_offset_position_for_each_primitive_step():
    (trajectory,) = build_trajectory_chart(
        "", make_forward_agent(2), new_skills=["forward"]
    ).trajectories
    np.testing.assert_allclose(
        trajectory.positions, [(5.2 - 0.2 * step, 2.5) for step in range(11)]
    )
    assert trajectory.new_skill_mask.tolist() == [True] * 10


def test_endpoint_chart_has_the_start_and_end_of_each_occurrence():
    chart = build_endpoint_chart("", make_forward_agent(2), ["forward", "forward"])
    expected = chart.canvas.to_canvas_coordinates(0, np.array([(5.5, 2.5), (3.5, 2.5)]))
    np.testing.assert_allclose(chart.points, [expected] * 24)


def test_long_video_is_strided_and_names_the_active_skill(monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 4)
    captions = [frame[1:] for frame in video.render_frames(make_forward_agent(2), np.arange(1))]
    assert captions == [("", 0), *(("forward", step) for step in (3, 6, 9, 10))]


@pytest.mark.parametrize("name", ["-a video.gif", "video.MP4"])
def test_video_has_a_captioned_frame_for_each_step(name, tmp_path):
    video.write_video(make_forward_agent(1), tmp_path / name)
    frames = imageio.imread(tmp_path / name, extension=name[-4:].lower())
    assert len(frames) == 6
    caption_brightness = frames[:, :30, :150].max(axis=(1, 2, 3))
    assert (caption_brightness > 128).tolist() == [False] + [True] * 5


def test_write_video_rejects_an_unknown_suffix_and_a_missing_directory(tmp_path):
    with pytest.raises(AsaError, match=r"\.gif or \.mp4"):
        video.write_video(make_forward_agent(1), tmp_path / "video.avi")
    with pytest.raises(AsaError, match="does not exist"):
        video.write_video(make_forward_agent(1), tmp_path / "missing" / "video.gif")


def test_event_without_a_step_count_is_placed_after_the_preceding_batch():
    progress = {"Iteration": np.arange(3), "TotalEnvSteps": np.array([100, 200, 350])}
    events = [
        {"iteration": 2, "total_steps": None, "kind": "trained", "primitive_steps": 50},
        {"iteration": 2, "total_steps": None, "kind": "added", "name": "new"},
    ]
    values = {METRICS["return"]: np.zeros(3)}
    (chart,) = build_learning_charts(progress, values, events, [{"name": "new"}])
    assert (chart.spans, chart.markers) == ([(200, 250, "Skill attempt")], [(250, "new")])
