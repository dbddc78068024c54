"""Terminal output: sanitizing, table layout and number formatting."""

import re
from importlib import metadata

import pytest
from rich.text import Text
from typer.testing import CliRunner

from asa_garage.cli.main import app
from asa_garage.cli.tables import print_table
from asa_garage.cli.terminal import console
from asa_garage.core.formatting import format_number
from asa_garage.report.statistics import Estimate
from asa_garage.report.tables import Table


@pytest.fixture
def read_stdout(monkeypatch, capsys):
    monkeypatch.setattr(console, "_width", 80)
    return lambda: capsys.readouterr().out


def test_version_option():
    assert (
        CliRunner().invoke(app, ["--version"]).output
        == f"asa-garage {metadata.version('asa-garage')}\n"
    )


def test_control_characters_in_names_are_stripped(read_stdout):
    name = "\x1b]0;title\x07\x9b2Jleft"
    console.print(name, Text(name))
    print_table(Table(["Skill", "Use"], [[name, "1"]]))
    text = read_stdout()
    assert text.count("left") == 3 and not re.search("[\x1b\x07\x9b]", text)


@pytest.mark.parametrize(
    "label",
    [
        ",".join(["north-east-corridor"] * 6),
        "asa top.hidden_sizes=[64,64] top.entropy_iterations=100",
    ],
)
def test_table_fits_80_columns_without_breaking_words(read_stdout, label):
    cells = ["-1210.13 [-1210.24, -1210.13]"] * 6
    print_table(Table(["Arm", *["Primitive steps"] * 6], [[label, *cells]]))
    text = read_stdout()
    assert max(map(len, text.splitlines())) <= 80 and text.count("[-1210.24,") == 6
    assert all(word in text for word in re.split(r" |,(?=\D)", label))


def test_small_values_keep_significant_digits():
    assert [format_number(value, ".3f") for value in (1.25e-4, 0, 0.5)] == [
        "0.000125",
        "0.000",
        "0.500",
    ]
    assert Estimate(1e-4, -2e-4, 3e-4, 8).format("+.2f") == "+0.0001 [-0.0002, +0.0003]"
    assert Estimate(1e-4, -2, 3, 8).format(".2f") == "0.00 [-2.00, 3.00]"
