"""Settings and tasks that change after a run has begun."""

import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from runs.assertions import read_all_files
from toys import dial

from asa_garage import AsaError, Skill, add_skill, learn_skill, load_run, train
from asa_garage.core.errors import TaskChangedError
from asa_garage.report.run_page import build_run_page
from asa_garage.runs.changes import apply_overrides
from asa_garage.runs.config import Config
from asa_garage.runs.training import resume_run

TINY_SETTINGS = {"iterations": 2, "batch_size": 100, "method": "base"}


@pytest.fixture(scope="module")
def dial_run(tmp_path_factory):
    return train("toys:dial", tmp_path_factory.mktemp("dial") / "run", TINY_SETTINGS)


@pytest.fixture
def run(dial_run, tmp_path):
    return load_run(shutil.copytree(dial_run.path, tmp_path / "run"))


def make_edited_task():
    return replace(dial(), skills=[Skill.from_actions("up", [1]), dial().skills[1]])


def test_a_new_setting_takes_effect_and_is_recorded(run):
    resume_run(run, 3, settings={"batch_episodes": 1, "seed": 1})
    assert run.progress["Evaluation/NumEpisodes"][-1] == 1 == run.config.batch_episodes
    change = {"iteration": 2, "settings": {"batch_episodes": {"old": 100, "new": 1}}}
    assert resume_run(run, 4).summary["changes"] == [change]
    assert (
        build_run_page(run).sections[-1].timeline[0].text == "batch_episodes changed from 100 to 1."
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", 2),
        ("method", "flat"),
        ("top.hidden_sizes", [3]),
        ("top.critic_sizes", [3]),
        ("objective.max_steps", 3),
        ("habs.sub.capacity", 3210),
    ],
)
def test_a_setting_that_snapshots_depend_on_cannot_change(name, value):
    with pytest.raises(AsaError, match=f"{name} cannot change"):
        apply_overrides(Config(task="maze-bot"), {name: value})


def test_the_settings_of_a_skill_and_of_its_branch_are_recorded(corner_run, tmp_path):
    file, budget = tmp_path / "turn.skill", {"old": 100_000, "new": 90_000}
    learn_skill(corner_run, file, at=12, settings={"skill.budget": budget["new"]})
    branch = add_skill(
        corner_run, file, tmp_path / "branch", at=12, settings={"workers": 1, "asa.max_skills": 7}
    )
    (change,) = branch.summary["changes"]
    assert change["skill_trained_with"] == {"settings": {"skill.budget": budget}}
    assert change["settings"]["asa.max_skills"]["new"] == branch.config.asa.max_skills == 7


def test_a_changed_task_can_be_accepted_and_replaces_the_stored_fingerprint(run):
    with pytest.raises(TaskChangedError, match="--accept-changed-task"):
        load_run(run.path, make_edited_task()).evaluate(5)
    assert load_run(run.path, make_edited_task(), accept_changed_task=True).evaluate(
        5
    ) != run.evaluate(5)
    resume_run(run, task=make_edited_task(), accept_changed_task=True)
    assert run.summary["changes"] == [{"iteration": 2, "accepted_changed_task": True}]
    load_run(run.path, make_edited_task()).require_same_task()


def test_a_task_that_has_moved_can_be_named_again(run, dial_run):
    path = run.directory.config_path
    path.write_text(path.read_text().replace("toys:dial", "/gone/toys.py:dial"))
    with pytest.raises(AsaError, match=r"does not exist.*--task"):
        run.evaluate(5)
    resume_run(run, task="toys:dial")
    assert load_run(run.path).evaluate(5) == dial_run.evaluate(5)


def test_a_run_with_no_config_is_read_given_its_task(run, dial_run):
    run.directory.config_path.unlink()
    with pytest.raises(AsaError, match="--task"):
        run.evaluate(5)
    assert load_run(run.path, "toys:dial").evaluate(5) == dial_run.evaluate(5)
    run.directory.write_snapshot(run.directory.read_snapshot() | {"has_mlp_top_policy": False})
    with pytest.raises(AsaError, match="Restore this one in a launcher"):
        load_run(run.path, "toys:dial").evaluate(5)


def test_train_is_idempotent_for_one_output_directory(run):
    log = run.directory.progress_path.read_bytes()
    with pytest.warns(UserWarning, match="already holds this run"):
        assert train("toys:dial", run.path, TINY_SETTINGS).summary == run.summary
    assert run.directory.progress_path.read_bytes() == log
    before = read_all_files(run.path)
    with pytest.raises(AsaError, match="differs in seed"):
        train("toys:dial", run.path, TINY_SETTINGS, seed=2)
    assert read_all_files(run.path) == before


def test_a_notebook_shows_progress_and_then_the_report(tmp_path, monkeypatch):
    displayed = []
    handle = SimpleNamespace(update=lambda bundle, raw: displayed.append(bundle["text/plain"]))
    display = SimpleNamespace(display=lambda bundle, raw, display_id: handle)
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr("asa_garage.api._write_run_page", lambda run: run)
    run = train(dial(), tmp_path, TINY_SETTINGS)
    assert displayed[0].startswith("1 of 2 iterations: return") and displayed[-1].startswith(
        "2 of 2"
    )
    (tmp_path / "report.html").write_text('<p class="a">')
    assert 'srcdoc="&lt;p class=&quot;a&quot;&gt;"' in run._repr_html_()
