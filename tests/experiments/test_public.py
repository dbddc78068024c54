import sys

import pytest

from asa_garage import AsaError, load_task
from asa_garage.cli.main import main
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.experiments import public, transfer
from asa_garage.experiments.reproduce import select_arms
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.report.results import Results

TASKS = public.TASKS_WITH_SKILLS | public.SPARSE_REWARD_TASKS


@pytest.mark.parametrize("name", TASKS)
def test_each_task_builds_and_its_arms_have_equal_step_budgets(name):
    task = load_task(TASKS[name].task)
    assert len(SkillEnv(as_batch_env(task.env), task.skills, task.resolve_objective()).skills) >= 2
    study = public.SKILLS_STUDY if name in public.TASKS_WITH_SKILLS else public.SEARCH_STUDY
    assert {arm.settings["steps"] for arm in study.build_arms(name)} == {TASKS[name].steps}


def test_reproduce_runs_and_reports_the_selected_arms(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(
        public.TASKS_WITH_SKILLS, "reach", public.TASKS_WITH_SKILLS["reach"]._replace(steps=6000)
    )
    command = "asa reproduce public --task reach --arms base,Flat --seeds 1 --workers 1 --out"
    monkeypatch.setattr(sys, "argv", [*command.split(), str(tmp_path)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert not exit_info.value.code
    rows = (tmp_path / "results/reach-default.csv").read_text().splitlines()
    assert [row.split(",")[0] for row in rows[1:]] == ["base", "flat"]
    assert "Primitive steps" in (tmp_path / "report.html").read_text()
    with pytest.raises(AsaError, match="Choose from: asa, search, base"):
        select_arms(public.SEARCH_STUDY.build_arms("multi-room"), "hippo")


def test_transfer_study_pairs_each_library_arm_with_a_control_of_twice_the_steps():
    for name, pair in transfer.TASK_PAIRS.items():
        source_arm, *arms = transfer.TRANSFER.build_arms(name)
        budgets = {source_arm.name: [], None: []}
        for arm in arms:
            budgets[arm.library_from].append(arm.settings["steps"])
        assert budgets == {
            source_arm.name: [*pair.budgets],
            None: [2 * steps for steps in pair.budgets],
        }
    rows = [
        {"arm": "a", "seed": seed, "success_rate": rate, "total_primitive_steps": 1000}
        for seed, rate in enumerate([0.9, float("nan"), 0.5])
    ]
    assert transfer.TRANSFER.build_table(Results(rows), ["a"]).rows == [
        ["a", "3", "1,000", "50% (0% to 90%)"]
    ]
