"""Tests of the observation columns, enums and constants that Python reads from C++."""

import pytest

from simyard.envs.local import build_env_spec
from simyard.simulators import exports
from simyard.simulators.allocation import EDGE, PHYSICS, Kind
from simyard.simulators.exports import get_column_names, get_constant, get_enum_names
from simyard.simulators.moba.match import GROUPS


@pytest.mark.parametrize(
    ("env_id", "obs_name", "row_name"),
    [
        ("delivcoal", "ego", "delivcoal::EgoRow"),
        ("delivcoal", "others", "delivcoal::OtherRow"),
        ("delivcoal", "tasks", "delivcoal::TaskRow"),
        ("delivcoal", "state", "delivcoal::StateRow"),
        ("delivcoal", "deliveries", "delivcoal::DeliveryRow"),
        ("moba/1v1", "agent", "moba::duel::FeatureRow"),
        ("moba/5v5", "neutrals", "moba::match::UnitRow"),
        ("moba/5v5", "pickups", "moba::match::PickupRow"),
        ("moba/5v5", "sheets", "moba::match::SheetRow"),
        ("moba/5v5", "raw", "moba::match::RawRow"),
    ],
)
def test_every_column_has_one_distinct_name(env_id, obs_name, row_name):
    names = get_column_names(row_name)
    assert len(names) == len(set(names)) == build_env_spec(env_id, {}).obs[obs_name].shape[-1]


def test_nested_rows_are_flattened_in_memory_order():
    names = get_column_names("delivcoal::TaskRow")
    assert names[EDGE] == ("dx", "dy", "travel")
    assert names[PHYSICS] == ("wait", "margin", "gives", "lacks")
    assert names[7:12] == ("delivering", "exploring", "resupplying", "idling", "current")


def test_array_members_are_numbered():
    names = get_column_names("moba::duel::FeatureRow")
    assert names[5:10] == ("hindered", "wait_0", "wait_1", "wait_2", "wait_heal")


def test_enum_names_are_snake_case_in_value_order():
    assert get_enum_names("moba::match::Action")[2:4] == ("attack", "cast_0")
    assert tuple(build_env_spec("moba/5v5", {}).obs)[:5] == GROUPS
    assert get_enum_names("allocation::Kind") == tuple(kind.name.lower() for kind in Kind)


def test_constant_has_native_value():
    assert get_constant("delivcoal::kTimeUnit") == 25


@pytest.mark.parametrize(
    ("read_names", "definition", "invalid_text"),
    [(get_column_names, "{ float x[kSize]; }", "kSize"), (get_enum_names, "kA, kB = 4", "kB = 4")],
)
def test_unsupported_declaration_is_rejected(monkeypatch, read_names, definition, invalid_text):
    monkeypatch.setitem(exports._DEFINITIONS, "test::Name", definition)
    with pytest.raises(ValueError, match=invalid_text):
        read_names("test::Name")
