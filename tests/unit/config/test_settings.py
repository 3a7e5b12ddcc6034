"""Bounds and size limits of settings, from files, `--set` and Python."""

import datetime
import functools
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from pydantic import Field

import simyard
from simyard.config.documents import parse_assignments, read_json, read_toml
from simyard.config.settings import Settings
from simyard.wire.objects import write_object

DEEP_LIST = functools.reduce(lambda inner, _: [inner], range(900), [])


def make_duel(unit):
    """One custom unit that fights beside a marine."""
    allies = [{"unit": name, "count": 1, "at": [18, 16]} for name in ("custom", "marine")]
    custom_map = {"like": "3m", "units": {"custom": unit}, "allies": allies}
    return simyard.make("battle/custom", num_envs=4, map=custom_map, use_unit_ranges=True)


def test_conflicting_bounds_are_rejected_at_class_definition():
    with pytest.raises(TypeError, match=r"Conflicting\.size"):

        class Conflicting(Settings):
            size: Annotated[float, Field(ge=0)] = Field(ge=1)


@pytest.mark.parametrize(
    ("unit", "key"),
    [
        ({"like": "marine", "health": 0}, "health"),
        ({"like": "marine", "sight": 0}, "sight"),
        ({"like": "marine", "weapon": {"period": 0}}, "period"),
        ({"like": "medivac", "healer": {"most_energy": 0, "first_energy": 0}}, "most_energy"),
    ],
)
def test_unit_statistic_of_zero_is_rejected(unit, key):
    with pytest.raises(simyard.OptionError, match=f"{key}: must be greater than"):
        make_duel(unit)


@pytest.mark.parametrize("tiny", [0, 1e-300, 1e-44, 1e-30])
def test_accepted_extreme_statistics_keep_state_finite(tiny):
    keys = ("shield", "armour", "regeneration", "speed", "acceleration", "range", "scan")
    weapon_keys = ("hit_interval", "wind_up", "backswing", "slack", "grip", "sweep", "burst")
    units = [{"like": "marine", key: tiny} for key in keys]
    units += [{"like": "marine", "weapon": {key: tiny}} for key in weapon_keys]
    units += [{"like": "medivac", "healer": {key: tiny}} for key in ("first_energy", "recharge")]
    units += [{"like": "marine", "weapon": {"damage": tiny or 1}}]
    units += [{"like": "medivac", "healer": {"rate": tiny or 1}}]
    for unit in units:
        with make_duel(unit) as env:
            env.reset()
            for _ in range(60):
                step = env.step(env.sample_actions())
                arrays = [*step.obs.values(), step.reward]
                assert all(np.isfinite(array).all() for array in arrays), unit


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (".".join("a" * 900) + " = 1", "nested deeper than the limit"),
        ("a = " + "[" * 900 + "]" * 900, "nested deeper than the limit"),
        ("a = " + "{b = " * 100 + "1" + "}" * 100, "nested deeper than the limit"),
        ("a = " + "9" * 5000, "digits"),
        ("a = [0x" + "f" * 5000 + "]", r"a\.0: the integer is larger"),
        ("[a]\nb = 2027-01-07", r"a\.b: no setting takes a date"),
        ("a = 10:30:00", "put 10:30:00 in quotes"),
    ],
    ids=range(7),
)
def test_toml_past_limit_is_rejected_by_file_name(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(simyard.OptionError, match=rf"mine\.toml.*{message}"):
        read_toml(tmp_path / "mine.toml")


@pytest.mark.parametrize("read_file", [read_toml, read_json])
def test_endless_file_is_rejected(read_file):
    with pytest.raises(simyard.OptionError, match="/dev/zero is larger than the limit"):
        read_file(Path("/dev/zero"))


@pytest.mark.parametrize(
    "assignment",
    ["seed=" + "9" * 5000, "seed=0x" + "f" * 5000, "seed=" + "[" * 900, "seed." * 900 + "a=1"],
    ids=range(4),
)
def test_assignment_past_limit_is_rejected_by_key(assignment):
    with pytest.raises(simyard.OptionError, match=r"^--set: seed: .{10,100}$"):
        parse_assignments([assignment])


@pytest.mark.parametrize("value", [10**5000, DEEP_LIST, {(1, 2): 3}], ids=range(3))
def test_value_that_json_cannot_hold_is_option_error(value):
    with pytest.raises(simyard.OptionError, match=r"^options"):
        write_object({"width": value}, "options")


def test_assignment_of_date_is_text():
    assert parse_assignments(["summary=2027-01-07"]) == {"summary": "2027-01-07"}


@pytest.mark.parametrize("value", [10**5000, DEEP_LIST, datetime.date(2027, 1, 7)], ids=range(3))
@pytest.mark.parametrize(("env_id", "key"), [("snake", "seed"), ("snake", "width")])
def test_python_value_past_limit_is_rejected_by_key(env_id, key, value):
    with pytest.raises(simyard.OptionError, match=key):
        simyard.make(env_id, **{key: value})
