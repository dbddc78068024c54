"""Merging, reading and validating settings."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asa_garage import AsaError
from asa_garage.runs.config import Config, parse_assignments, read_settings, validate_config
from asa_garage.runs.reference import format_settings_reference
from asa_garage.runs.training import configure_run


def test_later_layers_win():
    assert configure_run("coin-gatherer", {})[1].iterations == 270
    thesis = configure_run("Coin_Gatherer", {"preset": "thesis", "asa.max_length": 4})[1]
    assert (thesis.iterations, thesis.asa.trigger_at, thesis.asa.max_length) == (300, (70,), 4)
    assert (
        configure_run("maze-bot", {"preset": "thesis", "method": "base"})[1].asa.trigger == "never"
    )


@pytest.mark.parametrize(("method", "expected_search"), [("base", False), ("search", True)])
def test_a_control_adds_no_skill_whatever_settings_it_shares(method, expected_search):
    shared = tomllib.loads(configure_run("maze-bot", {"asa.trigger": "fixed"})[1].to_toml())
    asa = configure_run("maze-bot", shared | {"method": method})[1].asa
    assert (asa.trigger, asa.search) == ("never", expected_search)


def test_a_config_and_the_reference_round_trip_through_toml():
    config = configure_run("maze-bot", {"preset": "thesis"})[1]
    assert validate_config(tomllib.loads(config.to_toml())) == config
    assert validate_config(tomllib.loads(format_settings_reference()) | {"task": "a"}) == Config(
        task="a"
    )


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffseed = 3\r\n[asa]\r\nscore = "f-score"\r\n',
        '\n\nSeed = 3  \n\n[ASA]\nScore = "F-Score"',
        'seed = "3"\rasa.score = "f-score "\r',
    ],
)
def test_reading_ignores_line_endings_case_and_whitespace(tmp_path, text):
    (tmp_path / "config.toml").write_bytes(text.encode())
    config = configure_run("maze-bot", read_settings(tmp_path / "config.toml"))[1]
    assert (config.seed, config.asa.score) == (3, "f-score")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1\nSeed = 2", "sets seed twice"),
        ("seed = ", "not valid TOML"),
        ("#" * 2_000_000, "the limit"),
        ("a." * 2000 + "a = 1", "nested as deep as"),
        ("seed = " + "9" * 5000, "not valid TOML"),
    ],
    ids=range(5),
)
def test_an_invalid_file_raises_a_specific_error(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(AsaError, match=message):
        read_settings(tmp_path / "config.toml")


@given(
    st.lists(
        st.text('asetop.d=[]{}1,-"\n', max_size=12) | st.sampled_from(["asa=1", "top.entropy.a=1"])
    )
)
def test_any_assignment_is_valid_or_raises_a_one_line_error(assignments):
    try:
        config = validate_config(parse_assignments(assignments) | {"task": "a"})
    except AsaError as error:
        assert "\n" not in str(error)
    else:
        assert config.seed >= 0
