from pathlib import Path

import pytest
from experiments.quick_sweeps import HIPPO_ARM
from report.synthetic_results import make_results
from typer.testing import CliRunner

from asa_garage.cli.main import app
from asa_garage.core.errors import AsaError
from asa_garage.experiments import claim_tests
from asa_garage.experiments.arms import Arm
from asa_garage.experiments.habs_claim_tests import make_not_faster_test
from asa_garage.experiments.plan import plan_jobs
from asa_garage.experiments.reproduce import Setup, group_arms_by_setup, plan_sweeps
from asa_garage.experiments.results_page import update_tables
from asa_garage.experiments.studies import STUDIES, find_studies
from asa_garage.experiments.study import Claim, Panel, Study
from asa_garage.experiments.study_report import write_study_report
from asa_garage.report.results import METRICS, Results

ROOT = Path(__file__).parents[2]
RESULTS = make_results(low=[0, 10, 20], middle=[3, 13, 23], high=[4, 14, 24], noisy=[5, 5, 20])


@pytest.mark.parametrize(
    ("arm", "reference", "published", "verdict"),
    [
        ("middle", "low", 2, "reproduced"),
        ("middle", "low", 5, "partly"),
        ("middle", "low", -2, "not reproduced"),
        ("low", "middle", -2, "reproduced"),
        ("noisy", "low", 1, "undecided"),
        ("noisy", "low", 100, "not reproduced"),
    ],
)
def test_effect_must_be_significant_and_as_large_as_published(arm, reference, published, verdict):
    assert (
        claim_tests.make_effect_size_test(arm, reference, "return", published)(RESULTS).verdict
        == verdict
    )


def test_normalized_score_requires_a_significant_denominator():
    score = claim_tests.make_normalized_score_test("low", "middle", "high", "return", 0.7)(RESULTS)
    assert score == ("75% [75%, 75%]", "reproduced", 3)
    undefined = claim_tests.make_normalized_score_test("low", "middle", "noisy", "return", 0.7)(
        RESULTS
    )
    assert undefined.measurement.startswith("no range") and undefined.verdict == "undecided"


def test_multi_part_claim_can_be_partly_reproduced():
    significant, inconclusive = {"a": ("high", "low")}, {"b": ("noisy", "low")}
    cases = (significant, inconclusive, significant | inconclusive)
    superiority = [
        claim_tests.make_superiority_test(pairs, "return")(RESULTS).verdict for pairs in cases
    ]
    equivalence = [
        claim_tests.make_equivalence_test(pairs, "return")(RESULTS).verdict for pairs in cases
    ]
    assert superiority == ["reproduced", "undecided", "partly"]
    assert equivalence == ["not reproduced", "undecided", "not reproduced"]
    assert claim_tests.make_all_seeds_test("low", "return", 5)(RESULTS).verdict == "partly"
    assert claim_tests.make_no_seed_test("low", "return", 20)(RESULTS).verdict == "not reproduced"
    assert claim_tests.make_no_seed_test("low", "return", 21)(RESULTS).verdict == "reproduced"


def test_equivalence_requires_an_interval_within_the_margin():
    results = make_results(base=[100, 100, 100], close=[99, 100, 101], loose=[50, 100, 150])
    for make_test, expected_if_close in (
        (claim_tests.make_equivalence_test, "reproduced"),
        (claim_tests.make_superiority_test, "not reproduced"),
    ):
        verdicts = [
            make_test({arm: (arm, "base")}, "return")(results).verdict for arm in ("close", "loose")
        ]
        assert verdicts == [expected_if_close, "undecided"]
    step_results = Results([row | {"total_primitive_steps": row["return"]} for row in results.rows])
    assert make_not_faster_test(["close"], "base")(step_results).verdict == "reproduced"
    assert make_not_faster_test(["loose"], "base")(step_results).verdict == "undecided"


def test_habs_studies_have_as_many_runs_as_their_source():
    sweeps = list(plan_sweeps(find_studies("habs"), None, None, None))
    assert [(arms[0].name, setup.task, len(seeds)) for setup, arms, seeds in sweeps] == [
        ("advantage", "rooms-small", 100),
        ("dqn", "rooms-small", 50),
        ("dqn", "rooms-large", 50),
    ]
    ((_, _, seeds),) = plan_sweeps(find_studies("habs"), "rooms-large", None, [3])
    assert seeds == (3,)


def test_claim_is_tested_only_if_most_seeds_added_a_skill():
    claim_test = claim_tests.condition_on_added_skill(
        "low", claim_tests.make_superiority_test({"a": ("high", "low")}, "return")
    )
    seeds = sorted({row["seed"] for row in RESULTS.rows})
    cases = (
        Results(
            [row | {"skills_added": int(row["seed"] in seeds_with_skill)} for row in RESULTS.rows]
        )
        for seeds_with_skill in ([], seeds[:1], seeds[1:])
    )
    assert [claim_test(results).verdict for results in cases] == [
        "no test",
        "no test",
        "reproduced",
    ]


@pytest.mark.parametrize("name", ["overall", "skill-quality", "integration", "baselines"])
def test_study_defines_every_arm_that_its_claims_use(name):
    study = STUDIES[name]
    for claim in study.claims:
        arms = [arm.name for arm in study.build_arms(claim.task)]
        rows = [
            dict.fromkeys(METRICS, seed) | {"arm": arm, "seed": seed}
            for arm in arms
            for seed in (1, 2)
        ]
        assert claim.test(Results(rows)).seed_count == 2


def test_arms_with_the_same_name_have_the_same_config_across_studies():
    configs = {}
    for study in STUDIES.values():
        for setup, arms in group_arms_by_setup([study]).items():
            for job in plan_jobs(setup.task, arms, [1]):
                assert configs.setdefault((setup, job.entry), job.config) == job.config


def test_experiment_can_be_filtered_by_task_and_preset():
    sweeps = group_arms_by_setup(find_studies("Thesis"), "maze_bot", "thesis")
    assert list(sweeps) == [Setup("maze-bot", "thesis")]
    with pytest.raises(AsaError, match="no task 'coin-gatherer'"):
        group_arms_by_setup(find_studies("integration"), "coin-gatherer")
    with pytest.raises(AsaError, match="Did you mean 'overall'"):
        find_studies("overal")


def test_reproduce_tests_measured_claims_and_marks_the_rest_not_measured(monkeypatch, tmp_path):
    longer = Arm("longer", HIPPO_ARM.settings | {"objective.max_steps": 11})
    claim_test = claim_tests.make_effect_size_test("longer", "hippo", "primitive_steps", 2)
    study = Study(
        title="Limits",
        tasks=["coin-gatherer"],
        build_arms=lambda task: [HIPPO_ARM, longer],
        claims=[Claim("Episodes last longer", "+2", "coin-gatherer", claim_test)],
        build_panels=lambda task: [Panel("Steps", "primitive_steps", ["hippo", "longer"])],
    )
    monkeypatch.setitem(STUDIES, "limits", study)
    command = "reproduce limits --seeds 1-2 --preset default --workers 1 --out"
    result = CliRunner().invoke(app, [*command.split(), str(tmp_path)])
    assert result.exit_code == 0, result.exception
    page = update_tables("<!-- claims limits -->\nstale<!-- end -->", tmp_path / "results")
    assert "| default | +2 [+2, +2] | reproduced | 2 |" in page
    assert "| thesis |  | not measured |" in page
    assert len(list(tmp_path.glob("figures/*.png"))) == 1
    # A later study in the same directory is added to the report.
    report = write_study_report([STUDIES["baselines"]], tmp_path).read_text()
    assert "Episodes last longer" in report and "HiPPO" in report and "Integration" not in report


@pytest.mark.parametrize(("name", "kind"), [("results", "verdicts"), ("results-tables", "claims")])
def test_results_pages_match_the_data(name, kind):
    page = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    assert f"<!-- {kind} overall -->" in page
    assert update_tables(page, ROOT / "data/results") == page
