import pytest

from asa_garage.core.errors import AsaError
from asa_garage.experiments.arms import Arm, build_grid_arms, parse_grid, parse_seeds
from asa_garage.experiments.plan import Dependency, plan_jobs
from asa_garage.report.sweep_directory import SweepEntry


def test_parse_seeds_accepts_numbers_and_ranges():
    assert parse_seeds("3, 1-4,10") == [3, 1, 2, 4, 10]


@pytest.mark.parametrize("text", ["", "8-1", "-1", "1,,2", "a", "1.5", "1-999999999"])
def test_parse_seeds_rejects_invalid_text(text):
    with pytest.raises(AsaError):
        parse_seeds(text)


def test_grid_is_the_product_of_number_string_and_list_values():
    grid = parse_grid(["top.hidden_sizes=[8],[8, 8]", "asa.integration=random, rehearsal"])
    arms = build_grid_arms(
        ["ASA", "asa"], grid | parse_grid(["top.entropy=0.5"]), {"top.entropy": 0}
    )
    assert [arm.name for arm in arms[::3]] == [
        "asa top.hidden_sizes=[8] asa.integration=random top.entropy=0.5",
        "asa top.hidden_sizes=[8,8] asa.integration=rehearsal top.entropy=0.5",
    ]
    assert arms[3].settings["top"] == {"entropy": 0.5, "hidden_sizes": [8, 8]}


@pytest.mark.parametrize("axes", [["top.entropy"], ["=1"], ["seed=1,2"], ["a=1", "A=2"]])
def test_parse_grid_rejects_invalid_axes(axes):
    with pytest.raises(AsaError, match="--grid"):
        parse_grid(axes)


def plan_dependencies(preset, **arm_settings):
    arms = [Arm(name, {"preset": preset} | settings) for name, settings in arm_settings.items()]
    return {job.entry.arm: job.dependency for job in plan_jobs("maze-bot", arms, [1])}


def test_job_depends_on_the_run_with_the_longest_shared_prefix():
    dependencies = plan_dependencies(
        "thesis",
        asa={},
        duplicate={"asa.trigger_at": [12], "snapshots.every": 0},
        scheme={"asa.integration": "random"},
        late={"method": "ideal", "asa.trigger_at": [40]},
        base={"method": "base"},
        other_learner={"top.entropy": 0.5},
        flat={"method": "flat"},
    )
    assert dependencies == {
        "asa": Dependency(SweepEntry("base", 1), 11),
        "duplicate": Dependency(SweepEntry("asa", 1), 80),
        "scheme": Dependency(SweepEntry("asa", 1), 12, shares_skill=True),
        "late": Dependency(SweepEntry("base", 1), 39),
        "base": None,
        "other_learner": None,
        "flat": None,
    }


def test_jobs_with_an_adaptive_trigger_have_no_dependency():
    assert plan_dependencies("default", base={"method": "base"}, asa={}) == {
        "base": None,
        "asa": None,
    }


def test_jobs_with_different_seeds_have_no_dependency():
    jobs = plan_jobs("maze-bot", [Arm("a", {"method": "base"})], [1, 2])
    assert [job.dependency for job in jobs] == [None, None]


def test_duplicate_arm_name_is_reported():
    with pytest.raises(AsaError, match="2 arms have the same name 'b'"):
        plan_jobs("maze-bot", [Arm("a"), Arm("b"), Arm("b")], [1])
