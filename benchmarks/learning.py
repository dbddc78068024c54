"""The learning results of the default preset, as the tables in docs/learning.md.

python benchmarks/learning.py maze-bot            # Train what data/local/study lacks.
python benchmarks/learning.py maze-bot --tables   # Only print the tables of data/results.

It shares its output directory with `asa reproduce thesis`, so that an arm of both is trained once.
"""

import argparse
from operator import itemgetter
from pathlib import Path

import numpy as np

from asa_garage.experiments.arms import Arm, parse_seeds
from asa_garage.experiments.reproduce import Setup
from asa_garage.experiments.sweep import sweep
from asa_garage.report.results import Results
from asa_garage.report.statistics import bootstrap
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.run import Run

ROOT = Path(__file__).parent.parent
EXAMPLES_DIRECTORY = ROOT / "examples"


def make_method_arms(*names, task=None, label=""):
    return [
        Arm(f"{label}{name}", {"method": name}, task and f"{EXAMPLES_DIRECTORY}/{task}")
        for name in names
    ]


def make_ablation_arms(**arms):
    return [Arm(name.replace("_", " "), settings) for name, settings in arms.items()]


RANDOM_INTEGRATION_SETTINGS = {"asa.integration": "random", "asa.probation": 0, "asa.max_skills": 1}
STUDIES = {
    "maze-bot": (
        "maze-bot",
        [
            *make_method_arms("asa", "base", "macro", "ideal", "bad"),
            *make_ablation_arms(
                no_search={"skill.search_share": 0},
                no_entrants={"skill.entrants": 0},
                closed_loop_only={"skill.trainer": "closed-loop"},
                first_skill_at_random=RANDOM_INTEGRATION_SETTINGS,
            ),
            *make_method_arms(
                "asa", "base", "macro", task="variants.py:no_left_turn", label="no left turn, "
            ),
            *make_method_arms(
                "asa", "base", "macro", task="variants.py:both_turns", label="both turns, "
            ),
        ],
    ),
    "coin-gatherer": (
        "coin-gatherer",
        [
            *make_method_arms("asa", "base", "macro"),
            *make_ablation_arms(first_skill_at_random=RANDOM_INTEGRATION_SETTINGS),
            *make_method_arms(
                "asa", "base", "macro", task="variants.py:other_coin_map", label="other map, "
            ),
        ],
    ),
}
COLUMNS = {
    "primitive_steps": ("Primitive steps", ".1f"),
    "success_rate": ("Success", ".1%"),
    "return": ("Return", ".2f"),
    "discounted_return": ("Discounted return", ".2f"),
    "decisions": ("Decisions", ".1f"),
}


def print_table(results, arms):
    """Print each metric's mean, minimum and maximum over seeds."""
    headings = [
        "Run",
        "Seeds",
        *(label for label, _ in COLUMNS.values()),
        "Skills",
        "Most training steps",
    ]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for arm in (each.name for each in arms if each.name in results.arms):
        (skills,), (steps,) = (
            results.get_paired_values(key, arm) for key in ("skills_added", "total_primitive_steps")
        )
        cells = [arm, str(len(skills))]
        for key, (_, format_spec) in COLUMNS.items():
            (values,) = results.get_paired_values(key, arm)
            low, mean, high = (format(each(values), format_spec) for each in (min, np.mean, max))
            cells.append(mean if low == high else f"{mean} ({low} to {high})")
        print(f"| {' | '.join(cells)} | {skills.mean():.1f} | {steps.max() / 1e6:.1f}M |")


def print_skill_costs(directory):
    """Print the `asa` arm's highest attempt cost, and its paired differences on probation."""
    runs = [
        Run(directory.get_run_path(each))
        for each in directory.list_entries()
        if each.arm == "asa" and directory.read_result(each)
    ]
    events = [run.summary["events"] for run in runs]
    costs = [event.get("primitive_steps", 0) for each in events for event in each]
    differences = [
        [
            np.mean(event["with_skill"]) - np.mean(event["without_skill"])
            for event in each
            if "with_skill" in event
        ]
        for each in events
    ]
    print(f"The most expensive skill attempt took {max(costs, default=0):,} primitive steps.")
    if not any(differences):
        return
    for label, aggregate in (
        ("first skill", itemgetter(0)),
        ("every skill, removed ones too", np.mean),
    ):
        difference = bootstrap(np.mean, [aggregate(each) for each in differences if each])
        print(
            f"Difference from the control, {label}: {difference.format('+.3f')} "
            f"on {difference.seed_count} seeds."
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--seeds", default="11-18")
    parser.add_argument("--arms", nargs="+", help="by default, all")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=ROOT / "data/local/study")
    parser.add_argument("--tables", action="store_true")
    options = parser.parse_args()
    (task, arms), setup = STUDIES[options.study], Setup(options.study, "default")
    arms = [arm for arm in arms if not options.arms or arm.name in options.arms]
    results_path = (
        (ROOT / "data" if options.tables else options.out) / "results" / f"{setup.name}.csv"
    )
    if not options.tables:
        output_directory = setup.get_directory(options.out)
        for entry, failure in sweep(
            task, arms, parse_seeds(options.seeds), output_directory, workers=options.workers
        ).items():
            print(f"{entry} failed: {failure.reason}")
        Results.from_sweep(SweepDirectory(output_directory)).write(results_path)
        print_skill_costs(SweepDirectory(output_directory))
    results = Results.read(results_path)
    print_table(results, arms)
    if "first skill at random" in results.arms:
        difference = results.estimate_difference("asa", "first skill at random", "just_after_skill")
        print(f"Rehearsal minus random integration: {difference.format('+.3f')}.")


if __name__ == "__main__":
    main()
