"""A sweep's results as one row per arm and seed, and estimates computed from them."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.report.statistics import Estimate, bootstrap, compute_interquartile_mean
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.run import Run
from asa_garage.storage.atomic import write_bytes
from asa_garage.storage.text import read_text

#: The number of iterations, from the first skill attempt, that `just_after_skill` averages.
POST_SKILL_ITERATIONS = 10
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
_TEXT_COLUMNS = ("arm", "sequences")
_MAX_CSV_LENGTH = 10**8


class Metric(NamedTuple):
    """The display label, number format and log column of a per-run metric."""

    label: str
    format_spec: str
    #: The column of `progress.csv`, or None if the metric is not logged during training.
    column: str | None = None

    @property
    def is_percentage(self) -> bool:
        """Whether values are fractions that are displayed as percentages."""
        return self.format_spec.endswith("%")


#: The keys are the columns of `seeds.csv`, and so a stored format.
METRICS = {
    "return": Metric("Return", ".2f", "Evaluation/AverageReturn"),
    "discounted_return": Metric("Discounted return", ".2f", "Evaluation/AverageDiscountedReturn"),
    "success_rate": Metric("Success", ".0%", "Evaluation/SuccessRate"),
    "primitive_steps": Metric("Primitive steps", ".0f", "Evaluation/AveragePrimitiveSteps"),
    "decisions": Metric("Decisions", ".1f", "Evaluation/AverageDecisions"),
    "new_skill_usage": Metric("Use of new skills", ".0%", "ASA/NewSkillUsage"),
    "skills_added": Metric("Skills added", ".1f"),
    "just_after_skill": Metric("Objective just after the skill", ".3f"),
    "total_primitive_steps": Metric("Training steps", ",.0f"),
    "solved": Metric("Solved", ".0%"),
    "cpu_seconds": Metric("CPU seconds", ".1f"),
}


class MissingArmError(Exception):
    """A requested arm has no results, or the requested arms have no seed in common."""


@dataclass(frozen=True)
class Results:
    """The metrics of a sweep's finished runs.

    Each `metric` argument is a key of `METRICS`. Each method that takes an arm's name raises
    `MissingArmError` if the arm has no rows.
    """

    #: Each row has `arm`, `seed`, `sequences` and every key of `METRICS`. Unknown values are NaN.
    rows: Sequence[dict[str, Any]]

    @classmethod
    def from_sweep(cls, sweep: SweepDirectory) -> Self:
        """Compute a row for each finished run of `sweep`.

        Raises:
            AsaError: If a file is corrupt, or a run's settings changed after its evaluation.
        """
        return cls(
            [
                {"arm": entry.arm, "seed": entry.seed}
                | _compute_run_metrics(Run(sweep.get_run_path(entry)), result)
                for entry, result in sweep.read_results().items()
            ]
        )

    @property
    def arms(self) -> list[str]:
        """The arm names, in order of first occurrence."""
        return list(dict.fromkeys(row["arm"] for row in self.rows))

    def get_values_by_seed(self, arm: str, metric: str) -> dict[int, float]:
        """Return the values of `metric` for `arm`, in ascending order of seed."""
        values = {row["seed"]: row[metric] for row in self.rows if row["arm"] == arm}
        if not values:
            raise MissingArmError(arm)
        return dict(sorted(values.items()))

    def get_paired_values(self, metric: str, *arms: str) -> np.ndarray:
        """Return the values of `metric` on the seeds common to `arms`, of shape (arms, seeds).

        Raises:
            MissingArmError: If the arms have no seed in common.
        """
        arm_values = [self.get_values_by_seed(arm, metric) for arm in arms]
        seeds = [seed for seed in arm_values[0] if all(seed in values for values in arm_values)]
        if not seeds:
            raise MissingArmError(*arms)
        return np.array([[values[seed] for seed in seeds] for values in arm_values], float)

    def estimate_interquartile_mean(self, arm: str, metric: str) -> Estimate:
        """Estimate the interquartile mean of `metric` over the seeds of `arm`."""
        return bootstrap(compute_interquartile_mean, *self.get_paired_values(metric, arm))

    def estimate_difference(self, arm: str, reference: str, metric: str) -> Estimate:
        """Estimate the mean of `metric` for `arm` minus that for `reference`, paired by seed."""
        return bootstrap(np.mean, np.subtract(*self.get_paired_values(metric, arm, reference)))

    def write(self, path: Path) -> None:
        """Write the rows to `path` as CSV, with empty cells for NaN and up to 6 digits."""
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, ["arm", "seed", *METRICS, "sequences"], lineterminator="\n")
        writer.writeheader()
        for row in self.rows:
            writer.writerow({column: _format_cell(value) for column, value in row.items()})
        write_bytes(path, buffer.getvalue().encode())

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file that `write` wrote. Return empty results if `path` does not exist.

        Raises:
            AsaError: If the file cannot be parsed or lacks a column.
        """
        text = read_text(path, _MAX_CSV_LENGTH) if path.exists() else ""
        try:
            return cls(
                [
                    {column: row[column].removeprefix("'") for column in _TEXT_COLUMNS}
                    | {"seed": int(row["seed"])}
                    | {column: float(row[column] or "nan") for column in METRICS}
                    for row in csv.DictReader(io.StringIO(text))
                ]
            )
        except (AttributeError, KeyError, ValueError, csv.Error) as error:
            raise AsaError(f"{path} is corrupt, or is not a sweep's seeds.csv.") from error


def _compute_run_metrics(run: Run, result: dict[str, Any]) -> dict[str, Any]:
    summary, evaluation = run.summary, dict(result["evaluation"])
    added_skills, usage = summary["skills_added"], evaluation.pop("skill_usage")
    attempts = [event["iteration"] for event in summary.get("events", []) if "sequence" in event]
    first_attempt = attempts[0] if attempts else summary["iterations"]
    objectives = run.progress.get("Evaluation/AverageObjective", np.zeros(0))
    post_skill_objectives = objectives[first_attempt : first_attempt + POST_SKILL_ITERATIONS]
    return {key: math.nan if value is None else value for key, value in evaluation.items()} | {
        "new_skill_usage": sum(usage[skill["name"]] for skill in added_skills),
        "skills_added": len(added_skills),
        "just_after_skill": (
            np.mean(post_skill_objectives) if len(post_skill_objectives) else math.nan
        ),
        "total_primitive_steps": summary["total_primitive_steps"],
        "solved": float(summary.get("solved", math.nan)),
        "cpu_seconds": round(result["cpu_seconds"], 1),
        "sequences": "; ".join(" ".join(skill["sequence"]) for skill in added_skills),
    }


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        # A leading apostrophe stops a spreadsheet from evaluating the text as a formula.
        needs_escape = value.startswith(_FORMULA_PREFIXES) or value != value.lstrip()
        return f"'{value}" if needs_escape else value
    if math.isnan(value):
        return ""
    return str(int(value)) if value == int(value) else f"{value:.6g}"
