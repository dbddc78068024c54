"""The three experiments of Dillinger (2019), and its claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asa_garage.algos.habs.variants import VARIANTS
from asa_garage.experiments.arms import Arm
from asa_garage.experiments.habs_charts import (
    build_abstract_state_chart,
    build_median_curve_chart,
    build_north_value_chart,
)
from asa_garage.experiments.habs_claim_tests import (
    build_medians_table,
    make_faster_test,
    make_never_solves_test,
    make_not_faster_test,
)
from asa_garage.experiments.study import FIRST_SEED, Claim, Study
from asa_garage.report.charts import Chart
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.config import merge_settings
from asa_garage.tasks.grid import MAPS_DIRECTORY
from asa_garage.tasks.rooms import compute_shortest_path_length, read_rooms

#: A run has solved its map after `REQUIRED_PASSES` consecutive greedy tests that take at most
#: `PASS_FACTOR` times the shortest path length. A test times out at `TIMEOUT_FACTOR` times it.
PASS_FACTOR, REQUIRED_PASSES, TIMEOUT_FACTOR = 1.2, 3, 4
RELATIVE, TRAIN_ALL, TRAIN_FINAL = "habs-relative", "habs-train-all", "habs-train-final"
FIXED, CONSTRUCTED = "habs-fixed", "habs-constructed"
#: Tuned overrides of a method's defaults, by task and arm name.
_TUNED_SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("rooms-small", "dqn"): {
        "value": {
            "discount": 0.95,
            "final_exploration": 0.3,
            "learning_rate": 1e-3,
            "priority_exponent": 0.9,
        }
    },
    **{
        ("rooms-small", f"{method} advantage"): {
            "habs.sub": {"discount": 0.8, "final_exploration": 0.3}
        }
        for method in ("habs", FIXED)
    },
    **{
        ("rooms-small", f"{method} advantage"): {"habs.sub.discount": 0.8}
        for method in (RELATIVE, TRAIN_ALL, TRAIN_FINAL, CONSTRUCTED)
    },
}


@dataclass(frozen=True)
class HABSExperiment:
    """Compares a flat value learner on one map with each HABS variant built from that learner."""

    task: str
    #: `advantage` or `dqn`.
    learner: str
    #: The primitive step limit of a run.
    step_cap: int
    #: The number of seeds, as in the source.
    run_count: int

    @property
    def shortest_path_length(self) -> int:
        """The primitive steps of an optimal episode."""
        return compute_shortest_path_length(read_rooms(MAPS_DIRECTORY / f"{self.task}.txt"))

    def get_arm_name(self, variant: str) -> str:
        """Return the arm name of a HABS variant, or of the flat learner."""
        return variant if variant == self.learner else f"{variant} {self.learner}"

    def build_arms(self, task: str) -> list[Arm]:
        """Return the arms for the flat learner and every variant, as tuned for `task`."""
        test_settings = {
            "max_steps": TIMEOUT_FACTOR * self.shortest_path_length,
            "pass_steps": int(PASS_FACTOR * self.shortest_path_length),
            "passes": REQUIRED_PASSES,
            "step_cap": self.step_cap,
        }
        shared_settings = {"test": test_settings, "iterations": self.step_cap, "snapshots.every": 0}
        arm_settings: dict[str, dict[str, Any]] = {
            self.get_arm_name(method): {"method": method, "habs.learner": self.learner}
            for method in (self.learner, *VARIANTS)
        }
        arm_settings[self.get_arm_name(CONSTRUCTED)] = {
            **arm_settings[self.get_arm_name(RELATIVE)],
            "habs.construct_states": True,
        }
        return [
            Arm(
                name,
                merge_settings([shared_settings, settings, _TUNED_SETTINGS.get((task, name), {})]),
            )
            for name, settings in arm_settings.items()
        ]

    def build_charts(self, sweep: SweepDirectory) -> list[Chart]:
        """Chart learning curves, abstract states and subpolicy values of the finished arms."""
        arms = [arm.name for arm in self.build_arms(self.task)]
        relative_arm, constructed_arm = self.get_arm_name(RELATIVE), self.get_arm_name(CONSTRUCTED)
        charts = [
            build_median_curve_chart(sweep, arms, TIMEOUT_FACTOR * self.shortest_path_length),
            build_abstract_state_chart("Hand-made abstract states", sweep, relative_arm),
            build_abstract_state_chart("Constructed abstract states", sweep, constructed_arm),
            *(
                build_north_value_chart(f"North: {variant}", sweep, self.get_arm_name(variant))
                for variant in (RELATIVE, FIXED)
            ),
        ]
        return [chart for chart in charts if chart]

    def make_faster_claim(
        self, text: str, published: str, variants: Sequence[str], reference: str
    ) -> Claim:
        """Return the claim that each of `variants` needs fewer steps than variant `reference`."""
        arms = [self.get_arm_name(variant) for variant in variants]
        test = make_faster_test(arms, self.get_arm_name(reference))
        return Claim(text, published, self.task, test)

    def make_not_faster_claim(
        self, text: str, published: str, variants: Sequence[str], reference: str
    ) -> Claim:
        """Return the claim that none of `variants` needs fewer steps than variant `reference`."""
        arms = [self.get_arm_name(variant) for variant in variants]
        test = make_not_faster_test(arms, self.get_arm_name(reference))
        return Claim(text, published, self.task, test)

    def build_study(self, title: str, claims: Sequence[Claim]) -> Study:
        """Return a study of `claims`, and of the claim on constructed states that all share."""
        construction_claim = self.make_faster_claim(
            "HABS that constructs its abstract states beats the flat learner",
            "converges faster",
            [CONSTRUCTED],
            self.learner,
        )
        path_length = self.shortest_path_length
        return Study(
            title=title,
            tasks=[self.task],
            build_arms=self.build_arms,
            claims=[*claims, construction_claim],
            build_panels=lambda task: [],
            presets=["default"],
            seeds=range(FIRST_SEED, FIRST_SEED + self.run_count),
            build_table=build_medians_table,
            build_extra_charts=self.build_charts,
            caption=(
                f"A run has solved the map after {REQUIRED_PASSES} consecutive greedy tests within "
                f"{PASS_FACTOR} times the shortest path of {path_length} steps. It stops "
                f"then, or at {self.step_cap:,} steps, and its curve keeps its last value. A "
                f"failed test counts as {TIMEOUT_FACTOR * path_length} steps. The maps show the "
                "first seed: the greedy path, and the values of the subpolicy that moves north, "
                "from 0 (white) to 1 (dark)."
            ),
        )


_SMALL_ADVANTAGE = HABSExperiment("rooms-small", "advantage", step_cap=120_000, run_count=100)
_SMALL_DQN = HABSExperiment("rooms-small", "dqn", step_cap=120_000, run_count=50)
_LARGE_DQN = HABSExperiment("rooms-large", "dqn", step_cap=200_000, run_count=50)
_BEATS_FLAT_TEXT = "HABS beats the flat learner"
_NO_SPEEDUP_TEXT = "Relative states do not speed HABS up"

ADVANTAGE = _SMALL_ADVANTAGE.build_study(
    "HABS with advantage learning (experiment 1)",
    [
        _SMALL_ADVANTAGE.make_faster_claim(
            _BEATS_FLAT_TEXT, "faster", [FIXED, RELATIVE], "advantage"
        ),
        _SMALL_ADVANTAGE.make_not_faster_claim(
            _NO_SPEEDUP_TEXT, "no added value", [RELATIVE], FIXED
        ),
        _SMALL_ADVANTAGE.make_faster_claim(
            "Shared samples speed HABS up", "greatly", [TRAIN_ALL, TRAIN_FINAL], RELATIVE
        ),
    ],
)
DQN = _SMALL_DQN.build_study(
    "HABS with double DQN (experiment 2)",
    [
        _SMALL_DQN.make_faster_claim(_BEATS_FLAT_TEXT, "faster", [FIXED, RELATIVE], "dqn"),
        _SMALL_DQN.make_not_faster_claim(_NO_SPEEDUP_TEXT, "no added value", [RELATIVE], FIXED),
        _SMALL_DQN.make_not_faster_claim(
            "Shared samples do not speed HABS up", "no benefit", [TRAIN_ALL, TRAIN_FINAL], RELATIVE
        ),
    ],
)
LARGE = _LARGE_DQN.build_study(
    "HABS on the large map (experiment 3)",
    [
        _LARGE_DQN.make_faster_claim(
            f"With relative states, {_BEATS_FLAT_TEXT}", "greatly", [RELATIVE, TRAIN_FINAL], "dqn"
        ),
        _LARGE_DQN.make_faster_claim(
            "Without them, the flat learner beats HABS", "faster", ["dqn"], FIXED
        ),
        Claim(
            "Sharing every sample makes HABS fail",
            "could not be trained",
            _LARGE_DQN.task,
            make_never_solves_test(_LARGE_DQN.get_arm_name(TRAIN_ALL)),
        ),
        _LARGE_DQN.make_faster_claim(
            "Constructed abstract states beat hand-made ones",
            "converges faster",
            [CONSTRUCTED],
            RELATIVE,
        ),
    ],
)
