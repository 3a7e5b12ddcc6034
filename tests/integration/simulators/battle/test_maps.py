"""Tests of custom maps and units, SMACv2's team sampling, snapshots across maps, and drawing."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simyard
from simyard.envs.base import PoolOptions
from simyard.envs.local import LocalEnv
from simyard.simulators.battle.scenario import Scenario
from simyard.simulators.battle.units import load_builtin_tables
from simyard.targets import load_target
from tests.support import env_contract
from tests.support.programs import ROOT
from tests.support.training import run_training

EXAMPLE_MAP_PATH = ROOT / "examples" / "ambush.toml"


def make_groups(unit="marine", count=1, at=(9, 16)):
    """Return a list of one group of `count` units at the position `at`."""
    return [{"unit": unit, "count": count, "at": list(at)}]


def make_custom_env(**map_config):
    """Create an env on the 3m map with the keys of `map_config` overridden."""
    return simyard.make("battle/custom", map={"like": "3m", **map_config})


def test_map_file_gives_same_episodes_locally_remotely_and_from_spec(env_server_address):
    local_env = simyard.make("battle/custom", map=EXAMPLE_MAP_PATH, num_envs=2)
    remote_env = simyard.make(
        "battle/custom", map=str(EXAMPLE_MAP_PATH), num_envs=2, address=env_server_address
    )
    options = json.loads(json.dumps(local_env.spec.options, sort_keys=True))
    recreated_env = simyard.make(local_env.spec.env_id, num_envs=2, **options)
    assert (
        env_contract.record_trajectory(local_env, 60)
        == env_contract.record_trajectory(remote_env, 60)
        == env_contract.record_trajectory(recreated_env, 60)
    )


def test_map_override_replaces_entire_training_map(tmp_path):
    training_map = {"like": "3m", "units": {"marine": {"like": "marine", "health": 100}}}
    run = run_training(
        tmp_path / "run", "ippo", env="battle/custom", env_options={"map": training_map}
    )
    other_map_path = tmp_path / "other.toml"
    other_map_path.write_text('like = "3m"')
    player = load_target(str(run), None, {"map": str(other_map_path)}, read_files=True)
    assert player.spec.options["map"] == make_custom_env().spec.options["map"]


def test_local_env_rejects_map_path():
    with pytest.raises(simyard.OptionError, match="map: must be a valid dictionary"):
        LocalEnv("battle/custom", {"map": str(EXAMPLE_MAP_PATH)}, PoolOptions())


def test_map_file_error_names_file_and_key(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(EXAMPLE_MAP_PATH.read_text().replace("damage = 30", "damage = nan"))
    with pytest.raises(
        simyard.OptionError, match=r"mine.toml: units.sniper.weapon.damage: .*finite"
    ):
        simyard.make("battle/custom", map=path)


@pytest.mark.parametrize(
    ("map_config", "message"),
    [
        (
            {"allies": make_groups("marin")},
            "allies.0.unit: unknown unit 'marin'; did you mean 'marine'",
        ),
        ({"limt": 5}, "unknown key 'limt'; did you mean 'limit'"),
        ({"like": "3n"}, "like: unknown map '3n'"),
        ({"enemies": make_groups(at=(9, 3))}, r"enemies.0.at: \[9.0, 3.0\] must be on a walkable"),
        ({"enemies": make_groups(at=(float("inf"), 3))}, "enemies.0.at.0: .*finite"),
        ({"enemies": []}, "enemies: a side needs at least one unit with a weapon"),
        (
            {"allies": make_groups("medivac")},
            "allies: a side needs at least one unit with a weapon",
        ),
        ({"allies": make_groups(count=200) * 2}, "allies: 400 units exceed the maximum of 256"),
        ({"allies": make_groups("colossus", 200)}, "allies.0: the ground has room for only"),
        ({"objective": [9, 30]}, "objective: .* must lie on walkable"),
        ({"terrain": "strap"}, "terrain: unknown terrain 'strap'; did you mean 'strip'"),
        ({"terrain": ""}, "terrain: each side must be 8 to 64"),
        ({"terrain": "........\n" * 8 + "......."}, "terrain: line 9 has 7 cells, not 8"),
        ({"terrain": "....x...\n" * 8}, "terrain: line 1 has 'x'"),
        ({"border": 16}, "border: 16 .* maximum for this terrain is 15"),
        ({"enemy_types": ["marine"]}, r"enemy_types: must be \[\]"),
        ({"units": {"x": {"like": "marine", "helth": 1}}}, "units.x: unknown key 'helth'"),
        ({"units": {"x": {"like": "medivac", "weapon": {"damage": 1, "period": 1}}}}, "not both"),
        (
            {"lottery": load_builtin_tables("maps")["zerg_5_vs_5"]["lottery"]},
            "lottery: .* not both",
        ),
        ({"like": "zerg_5_vs_5", "lottery": {"enemies": 0}}, "lottery.enemies: must be greater"),
        ({"like": "zerg_5_vs_5", "terrain": "pit"}, "terrain: with the key lottery"),
        (
            {"like": "zerg_5_vs_5", "lottery": {"units": [{"unit": "medivac", "weight": 1}]}},
            "lottery.units: support units may have at most 90%",
        ),
    ],
)
def test_invalid_map_is_rejected_with_key_path(map_config, message):
    with pytest.raises(simyard.OptionError, match=message):
        make_custom_env(**map_config)


def test_built_in_env_rejects_map_option():
    with pytest.raises(simyard.OptionError, match="map is valid only for battle/custom"):
        simyard.make("battle/8m", map=EXAMPLE_MAP_PATH)


def test_action_count_covers_all_heal_targets_when_allies_outnumber_enemies():
    assert make_custom_env(allies=make_groups(count=5) + make_groups("medivac")).spec.heads == {
        "action": 6 + 6
    }


def test_maximum_size_armies_complete_episode():
    armies = {"allies": make_groups(count=256), "enemies": make_groups(count=256, at=(23, 16))}
    env = make_custom_env(**armies, limit=200)
    step = env.reset()
    while not step.ended[0]:
        step = env.step(env.sample_actions())
    assert step.episodes["dead_allies"][0] > 200


def floats_with_bounds(low, high):
    """Return a strategy for floats in [low, high] that often samples the bounds."""
    return st.sampled_from([low, high]) | st.floats(low, high)


WEAPONS = st.fixed_dictionaries(
    {
        "damage": floats_with_bounds(0.1, 10_000),
        "period": floats_with_bounds(0.125, 3),
        "hits": st.integers(1, 16),
    },
    optional={
        **dict.fromkeys(["hit_interval", "wind_up", "backswing"], floats_with_bounds(0, 2)),
        **dict.fromkeys(["slack", "sweep", "burst"], floats_with_bounds(0, 100)),
        "missile_speed": floats_with_bounds(1, 1000),
        "hits_air": st.booleans(),
    },
)
UNITS = st.fixed_dictionaries(
    {
        "health": floats_with_bounds(1, 500),
        "shield": floats_with_bounds(0, 50),
        "radius": floats_with_bounds(0.125, 1.5),
        "speed": floats_with_bounds(0, 5),
        "acceleration": floats_with_bounds(0, 100),
        "range": floats_with_bounds(0, 100),
        "gait": st.sampled_from(["walks", "strides", "flies"]),
        "tags": st.just(["biological"]),
        "weapon": WEAPONS,
    }
)


@settings(max_examples=40)
@given(UNITS, UNITS, st.sampled_from(["2c_vs_64zg", "corridor", "3m"]), st.sampled_from([1, 8, 64]))
def test_arbitrary_units_satisfy_env_contract_and_snapshot_round_trip(
    first_unit, second_unit, base_map, step_mul
):
    map_config = {"like": base_map, "limit": 30, "units": {"a": first_unit, "b": second_unit}}
    for side in ("allies", "enemies"):
        at = load_builtin_tables("maps")[base_map][side][0]["at"]
        map_config[side] = (
            make_groups("a", 2, at) + make_groups("b", 2, at) + make_groups("medivac", 1, at)
        )
    env = simyard.make("battle/custom", map=map_config, num_envs=2, step_mul=step_mul)
    env.reset()
    for step in env_contract.step_randomly(env, 40):
        env_contract.check_step(env, step)
        snapshot = env.snapshot()
        assert env_contract.compute_digest(env.restore(snapshot))
        assert env.snapshot() == snapshot


def test_snapshot_of_other_map_is_rejected():
    env = simyard.make("battle/3m")
    env.reset()
    with pytest.raises(simyard.SnapshotError, match="another map, or with other units"):
        make_custom_env(units={"marine": {"like": "marine", "health": 50}}).restore(env.snapshot())


@pytest.mark.parametrize("name", ["terran_10_vs_11", "protoss_20_vs_23", "zerg_5_vs_5"])
def test_smacv2_teams_and_starts_match_published_distribution(name):
    env = simyard.make(f"battle/{name}", num_envs=1000, obs_units=True)
    scenario, unit_table = Scenario.from_spec(env.spec), env.reset().obs["units"]
    allies, enemies = np.split(unit_table, [scenario.ally_count], axis=1)
    assert enemies.shape[1] == scenario.enemy_count
    assert (
        (unit_table[..., 1:3] > 0) & (unit_table[..., 1:3] < 32) & (unit_table[..., 3:4] > 0)
    ).all()

    type_indices = [list(scenario.unit_types).index(unit) for unit in scenario.ally_types]
    type_fractions = [(allies[..., 0] == kind).mean() for kind in type_indices]
    assert type_fractions == pytest.approx([0.45, 0.45, 0.1], abs=0.02)
    assert (allies[..., 0] == np.sort(enemies[:, : scenario.ally_count, 0], axis=1)).all()

    is_surrounded = np.abs(allies[..., 1:3].mean(axis=1) - 16).max(axis=1) < 1
    assert is_surrounded.mean() == pytest.approx(0.5, abs=0.05)
    ally_x, enemy_x = (
        allies[~is_surrounded, :, 1],
        enemies[~is_surrounded, : scenario.ally_count, 1],
    )
    assert (
        ally_x.mean() == pytest.approx(32 - enemy_x.mean(), abs=0.2) == pytest.approx(7.5, abs=0.5)
    )


def test_single_unit_team_is_never_a_medivac():
    map_config = {"like": "terran_5_vs_5", "lottery": {"allies": 1, "enemies": 1}}
    env = simyard.make("battle/custom", map=map_config, num_envs=1000, obs_units=True)
    assert set(env.reset().obs["units"][..., 0].ravel()) == {0, 1}


def test_drawing_shows_health_shields_shots_and_healing(skirmish):
    from simyard.rendering import BOX, LINE, SHAPE

    passive_unit = {"like": "marauder", "speed": 0, "range": 0, "scan": 0}
    enemies = [("hurt", 14, 10), ("medivac", 18, 10)]
    battle = skirmish([("stalker", 10, 10)], enemies, units={"hurt": passive_unit})

    def get_shapes(kind):
        all_shapes = np.frombuffer(battle.env.draw(0), SHAPE)
        return all_shapes[all_shapes["kind"] == kind]

    assert (len(get_shapes(BOX)), len(get_shapes(LINE))) == (
        2 * 4,
        0,
    )  # 3 health bars, 1 shield bar
    battle.play(battle.attack(0))
    assert get_shapes(LINE)[0]["to"].tolist() == [14, 32 - 10]
    battle.play(1, steps=2)
    assert get_shapes(LINE)["from"].tolist() == [[18, 32 - 10]]
    widths = np.diff([get_shapes(BOX)["from"][:, 0], get_shapes(BOX)["to"][:, 0]], axis=0).reshape(
        -1, 2
    )
    assert min(widths[:, 1] / widths[:, 0]) == pytest.approx(battle.enemy()["health"] / 125)


@pytest.mark.parametrize(
    ("unit_name", "overrides", "options", "expected_distance", "can_attack"),
    [
        ("sniper", {"like": "marine", "range": 9, "sight": 16}, {}, 8 / 16, True),
        ("sniper", {"like": "marine", "range": 9}, {"use_unit_ranges": False}, 8 / 9, False),
        ("stalker", {"like": "stalker", "health": 200}, {}, 8 / 9, False),
    ],
)
def test_custom_range_and_sight_apply_by_default(
    unit_name, overrides, options, expected_distance, can_attack
):
    map_config = {
        "limit": 10,
        "allies": make_groups(unit_name),
        "enemies": make_groups(at=(17, 16)),
        "units": {unit_name: overrides},
    }
    step = simyard.make("battle/custom", map=map_config, **options).reset()
    assert step.obs["agent"][0, 0, 5] == pytest.approx(expected_distance)
    assert step.mask[0, 0, 6] == can_attack


@pytest.mark.parametrize(
    ("map_name", "expected_counts"), [("10m", [10]), ("7sz", [7, 7]), ("5s10z", [5, 10])]
)
def test_additional_map_has_named_armies(map_name, expected_counts):
    unit_table = simyard.make(f"battle/{map_name}", obs_units=True).reset().obs["units"][0]
    for team in np.split(unit_table[:, 0].astype(int), 2):
        assert np.bincount(team).tolist() == expected_counts
