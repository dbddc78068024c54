"""From no skills, through HABS, to an ASA run that adds a skill.

    python examples/skills_from_nothing.py [DIRECTORY] [SEED]

HABS's only prior is which observation values are the position. It constructs abstract states and
learns four subpolicies, which become ASA's starting skills. The `base` run adds no skill, and is
the control.
"""

import sys
from dataclasses import replace
from pathlib import Path

from asa_garage import Task, habs_skills, load_task, train


def no_skills() -> Task:
    # The thesis's objective: each decision is discounted, however many steps it takes.
    objective = {"clock": "decision", "decision_discount": 0.95}
    return Task(env=load_task("rooms-large").env, settings={"objective": objective})


def main(output_directory: Path, seed: int) -> None:
    habs = train(
        no_skills(), output_directory / "habs", method="habs-relative", seed=seed, iterations=20
    )
    print(f"HABS took {habs.summary['total_primitive_steps']:,} primitive steps.\n")

    task = replace(no_skills(), skills=habs_skills(habs))
    settings = {"seed": seed, "iterations": 100, "batch_size": 2000, "asa.max_skills": 1}
    print("| Run | Skill added | Discounted return | Success | Decisions | Primitive steps |")
    print("|---|---|---|---|---|---|")
    for method in ("base", "asa"):
        run = train(task, output_directory / method, settings, method=method)
        added = [", ".join(skill["sequence"]) for skill in run.summary["skills_added"]]
        result = run.evaluate()
        print(
            f"| `{method}` | {'; '.join(added) or 'none'} | {result['discounted_return']:.2f} "
            f"| {result['success_rate']:.0%} | {result['decisions']:.1f} "
            f"| {result['primitive_steps']:.1f} |"
        )


if __name__ == "__main__":
    out = sys.argv[1] if len(sys.argv) > 1 else "data/local/skills-from-nothing"
    main(Path(out), int(sys.argv[2]) if len(sys.argv) > 2 else 11)
