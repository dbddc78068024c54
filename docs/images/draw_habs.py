"""Render the images of HABS and of the rooms tasks.

python docs/images/draw_habs.py DIR    the directory of `asa reproduce habs`
"""

from dataclasses import replace
from pathlib import Path

import typer

from asa_garage.experiments.habs import ADVANTAGE, DQN, LARGE
from asa_garage.experiments.reproduce import list_setups
from asa_garage.report.charts import render
from asa_garage.report.sweep_directory import SweepDirectory

#: Indices into the result of `HABSExperiment.build_charts`.
CURVES, PREDEFINED_STATES, CONSTRUCTED_STATES, RELATIVE_VALUES, FIXED_VALUES = range(5)


def main(directory: Path) -> None:
    """Write the four images next to this script, from the sweeps in DIRECTORY."""
    advantage_charts, small_charts, large_charts = (
        study.build_extra_charts(SweepDirectory(list_setups(study)[0].get_directory(directory)))
        for study in (ADVANTAGE, DQN, LARGE)
    )
    maps = [("rooms-small", small_charts), ("rooms-large", large_charts)]
    experiments = [
        ("1: advantage learning, rooms-small", advantage_charts),
        ("2: double DQN, rooms-small", small_charts),
        ("3: double DQN, rooms-large", large_charts),
    ]
    rows_by_image = {
        "rooms": [
            replace(charts[PREDEFINED_STATES], title=title, path=None) for title, charts in maps
        ],
        "habs-constructed": [
            replace(charts[CONSTRUCTED_STATES], title=title) for title, charts in maps
        ],
        "habs-values": [large_charts[RELATIVE_VALUES], large_charts[FIXED_VALUES]],
        "habs-curves": [replace(charts[CURVES], title=title) for title, charts in experiments],
    }
    for name, row in rows_by_image.items():
        (Path(__file__).parent / f"{name}.png").write_bytes(render([row], "png", dpi=90))


if __name__ == "__main__":
    typer.run(main)
