"""`Results` objects built without training."""

import math

from asa_garage.report.results import METRICS, Results


def make_results(**returns):
    """Build results from each arm's returns on seeds 1, 2, ... A None return omits that seed."""
    empty_row = dict.fromkeys(METRICS, math.nan) | {"sequences": ""}
    return Results(
        [
            empty_row | {"arm": arm, "seed": seed, "return": value}
            for arm, values in returns.items()
            for seed, value in enumerate(values, 1)
            if value is not None
        ]
    )
