"""The definition of a study: its arms, the claims that it tests, and its charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asa_garage.experiments.arms import Arm
from asa_garage.report.charts import Chart
from asa_garage.report.results import Results
from asa_garage.report.sweep_curves import CURVES_CAPTION
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.report.tables import Table

REPRODUCED, PARTLY_REPRODUCED, NOT_REPRODUCED = "reproduced", "partly", "not reproduced"
UNDECIDED = "undecided"
#: The first held-out seed. Settings were tuned on lower seeds.
FIRST_SEED = 11


class ClaimResult(NamedTuple):
    """The outcome of testing a claim."""

    #: The measured value and its interval, formatted.
    measurement: str
    verdict: str
    seed_count: int


#: Tests a claim on the results of one sweep. Raises `MissingArmError` if they lack an arm.
ClaimTest = Callable[[Results], ClaimResult]


@dataclass(frozen=True)
class Claim:
    """A published statement about one task, and the test that checks it."""

    text: str
    #: The value that the source reports.
    published: str
    task: str
    #: Called once for each of the study's presets.
    test: ClaimTest


@dataclass(frozen=True)
class Panel:
    """Specifies a chart of the learning curves of some arms."""

    title: str
    #: A key of `report.results.METRICS`.
    metric: str
    arms: Sequence[str]
    #: Whether the x axis is total primitive steps instead of iterations.
    by_steps: bool = False


@dataclass(frozen=True)
class Study:
    """An experiment that `asa reproduce` runs and reports.

    Each task and preset is one sweep that all studies share, so arms with equal names run once.
    """

    title: str
    tasks: Sequence[str]
    #: Returns the arms for a task. The preset is added to their settings later.
    build_arms: Callable[[str], Sequence[Arm]]
    claims: Sequence[Claim]
    #: Returns the panels for a task. They are drawn once per preset.
    build_panels: Callable[[str], Sequence[Panel]]
    presets: Sequence[str] = ("thesis", "default")
    #: The default of `asa reproduce --seeds`.
    seeds: range = range(FIRST_SEED, FIRST_SEED + 8)
    #: The columns of the default table of arms, as keys of `report.results.METRICS`.
    metric_names: Sequence[str] = ("return", "success_rate", "primitive_steps")
    #: `build_table(results, arm_names)` replaces the default table of arms.
    build_table: Callable[[Results, Sequence[str]], Table] | None = None
    #: Returns charts in addition to the panels, from the runs of a sweep.
    build_extra_charts: Callable[[SweepDirectory], Sequence[Chart]] | None = None
    #: The text that explains the table and the charts.
    caption: str = CURVES_CAPTION
