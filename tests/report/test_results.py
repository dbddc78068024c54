import csv
import math

import numpy as np
import pytest
from report.synthetic_results import make_results

from asa_garage.core.errors import AsaError
from asa_garage.report.results import MissingArmError, Results
from asa_garage.report.statistics import bootstrap, compute_interquartile_mean
from asa_garage.report.sweep_directory import make_file_name


def test_interquartile_mean_trims_a_quarter_from_each_end():
    assert compute_interquartile_mean([100, 1, 2, 3, 4, -100, 5, 6]) == 3.5
    assert compute_interquartile_mean([1, 2, 6]) == 3
    assert compute_interquartile_mean([[0, 9], [1, 1], [3, 5], [8, 0]], axis=0).tolist() == [2, 3]
    assert np.isnan(compute_interquartile_mean([1, 2, 3, math.nan]))


def test_bootstrap_interval_of_a_proportion_matches_the_binomial_quantiles():
    # For X ~ Binomial(16, 0.5), P(X < 4) = 1.1% and P(X < 5) = 3.8%, so the 2.5% quantile is 4.
    estimate = bootstrap(np.mean, [0, 1] * 8)
    assert estimate.format() == "0.50 [0.25, 0.75]"


def test_estimate_omits_the_interval_for_one_seed_and_formats_nan_as_unknown():
    assert make_results(a=[2]).estimate_interquartile_mean("a", "return").format() == "2.00"
    assert (
        make_results(a=[2, 3]).estimate_interquartile_mean("a", "success_rate").format()
        == "unknown"
    )


def test_differences_are_paired_by_seed():
    results = make_results(a=[11, 51, None, 91], b=[10, 50, 70, 90], c=[None, None, 1])
    difference = results.estimate_difference("a", "b", "return")
    assert (difference.format("+.0f"), difference.seed_count) == ("+1 [+1, +1]", 3)
    with pytest.raises(MissingArmError):
        results.estimate_difference("a", "c", "return")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "'quoted", '="a",\nb'])
def test_csv_escapes_formula_prefixes_and_round_trips(name, tmp_path):
    (row,) = make_results(**{name: [-1.5]}).rows
    Results([row | {"sequences": name}]).write(tmp_path / "seeds.csv")
    with (tmp_path / "seeds.csv").open(newline="") as file:
        (written,) = csv.DictReader(file)
    assert (written["arm"], written["sequences"]) == (f"'{name}", f"'{name}")
    assert written["return"] == "-1.5"
    assert Results.read(tmp_path / "seeds.csv").get_values_by_seed(name, "return") == {1: -1.5}


def test_read_rejects_a_csv_with_other_columns(tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(AsaError, match="corrupt"):
        Results.read(tmp_path / "other.csv")


def test_file_names_are_safe_and_unique():
    labels = ["../up", "..", "/up", "-rf", "a;b", "a$b", "a b", "a+b", "A b", "x" * 999, ""]
    names = [make_file_name(label) for label in labels]
    assert len(set(names)) == len(labels)
    assert not any(set(name) & set("/;$ ") or name[0] in ".-" or len(name) > 99 for name in names)
    assert make_file_name("asa top.entropy=0.1") == "asa+top.entropy=0.1"
