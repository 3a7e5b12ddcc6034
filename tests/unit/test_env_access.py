"""Which Python envs a service or a stored file may name."""

import pytest

from simyard import env_access
from simyard.env_access import Role
from simyard.errors import OptionError
from tests.support.env_access import isolate_env_access  # noqa: F401

LAKE_ID = "gymnasium/FrozenLake-v1"


@pytest.mark.parametrize(
    ("role", "patterns", "env_id", "arguments", "missing_pattern"),
    [
        (Role.SERVICE, [], LAKE_ID, {}, LAKE_ID),
        (Role.SERVICE, [LAKE_ID], LAKE_ID, {"is_slippery": False}, None),
        (Role.SERVICE, [LAKE_ID], LAKE_ID, {"render_mode": "rgb_array"}, None),
        (Role.SERVICE, [LAKE_ID], LAKE_ID, {"map_name": "8x8"}, f"{LAKE_ID}#map_name"),
        (Role.SERVICE, [LAKE_ID], LAKE_ID, {"desc": [{"path": 1}]}, f"{LAKE_ID}#desc"),
        (Role.SERVICE, [f"{LAKE_ID}#map_name"], LAKE_ID, {"map_name": "8x8"}, None),
        (Role.SERVICE, ["gymnasium/Taxi-v4#*", LAKE_ID], LAKE_ID, {"a": "b"}, f"{LAKE_ID}#a"),
        (Role.SERVICE, ["gymnasium/*"], LAKE_ID, {}, None),
        (Role.SERVICE, ["gymnasium/*"], "gymnasium/mine:A-v0", {}, "gymnasium/mine:A-v0"),
        (Role.SERVICE, ["pettingzoo/*"], "pettingzoo/os:system", {}, "pettingzoo/os:system"),
        (Role.LOCAL_SERVICE, [], LAKE_ID, {"map_name": "8x8"}, None),
        (Role.LOCAL_SERVICE, [], "pettingzoo/mpe2.simple_spread_v4", {}, None),
        (Role.LOCAL_SERVICE, [], "pettingzoo/mpe2.__main__", {}, "pettingzoo/mpe2.__main__"),
        (Role.LOCAL_SERVICE, [], "gymnasium/mine:A-v0", {}, "gymnasium/mine:A-v0"),
        (Role.LOCAL_SERVICE, [], LAKE_ID, {"xml_file": "../a.xml"}, f"{LAKE_ID}#xml_file"),
    ],
)
def test_service_opens_only_enabled_envs(
    monkeypatch, role, patterns, env_id, arguments, missing_pattern
):
    monkeypatch.setenv(env_access.ROLE_VARIABLE, role)
    for pattern in patterns:
        env_access.allow_env(pattern)
    if missing_pattern:
        with pytest.raises(OptionError, match=f"--allow-env '{missing_pattern}'"):
            env_access.authorize_env(env_id, arguments, is_plugin=False)
    else:
        env_access.authorize_env(env_id, arguments, is_plugin=False)
    assert env_access.list_patterns() == patterns


def test_stored_module_is_refused_until_user_has_named_it():
    env_id = "gymnasium/mine:A-v0"
    with pytest.raises(OptionError, match=f"if you trust it, add --allow-env '{env_id}'"):
        env_access.authorize_stored_env(env_id, {}, is_plugin=False)
    env_access.authorize_env(env_id, {}, is_plugin=False)
    env_access.authorize_stored_env(env_id, {}, is_plugin=False)
    with pytest.raises(OptionError, match="with text in its option 'path'"):
        env_access.authorize_stored_env(env_id, {"path": "/etc/passwd"}, is_plugin=False)


@pytest.mark.parametrize("pattern", ["", "a,b", "a#", "a b", "a#b#c"])
def test_malformed_pattern_is_refused(pattern):
    with pytest.raises(OptionError, match="--allow-env must be ID or ID#OPTION"):
        env_access.allow_env(pattern)
