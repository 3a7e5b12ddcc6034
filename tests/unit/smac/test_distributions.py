"""SMACv2's distributions, and the validation of its configs."""

import collections

import numpy as np
import pytest

import simyard
from simyard import smac
from tests.support.smac import RACE_UNITS, create_config, create_wrapper

DRAW_COUNT = 600


def draw_entries(dist_type, entry_key="key", **config):
    config = {"env_key": "key", "n_units": 3, "n_enemies": 3} | config
    distribution = smac.get_distribution(dist_type)(config)
    distribution.rng = np.random.default_rng(0)
    draws = [distribution.generate() for _ in range(DRAW_COUNT)]
    return [draw[entry_key] for draw in draws] if entry_key else draws


def draw_positions(dist_type, **config):
    draws = draw_entries(dist_type, None, **config)
    keys = ("ally_start_positions", "enemy_start_positions")
    return [np.array([draw[key]["item"] for draw in draws]) for key in keys]


@pytest.mark.parametrize("enemy_count", [2, 3, 5])
def test_weighted_teams_follow_the_weights_and_share_their_first_units(enemy_count):
    config = {"unit_types": ("marine", "marauder"), "weights": np.array([0.8, 0.2])}
    entries = draw_entries("weighted_teams", n_enemies=enemy_count, **config)
    allies = np.array([entry["ally_team"] for entry in entries])
    enemies = np.array([entry["enemy_team"] for entry in entries])
    assert enemies.shape == (DRAW_COUNT, enemy_count)
    assert (enemies[:, :3] == allies[:, :enemy_count]).all()
    assert (enemies == "marine").mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("dist_type", ["weighted_teams", "all_teams"])
def test_no_team_consists_of_exception_types_alone(dist_type):
    config = {"unit_types": ["marine", "medivac"], "weights": [0.5, 0.5]}
    entries = draw_entries(dist_type, exception_unit_types={"medivac"}, **config)
    assert {entry["ally_team"].count("medivac") for entry in entries} == {0, 1, 2}


def test_all_teams_are_equally_likely():
    entries = draw_entries("all_teams", unit_types=["marine", "marauder"])
    counts = collections.Counter(entry["ally_team"].count("marine") for entry in entries)
    assert [counts[marines] / DRAW_COUNT for marines in range(4)] == pytest.approx(
        [0.25] * 4, abs=0.06
    )


def test_fixed_list_is_played_in_order_in_test_mode():
    entries = draw_entries("fixed", items=[[1, 2], [3, 4], [5, 6]], test_mode=True)[:4]
    assert [sorted(entry["item"]) for entry in entries] == [[1, 2], [3, 4], [5, 6], [1, 2]]
    assert [entry["id"] for entry in entries] == [0, 1, 2, 0]


def test_per_agent_values_fill_their_bounds():
    entries = draw_entries("per_agent_uniform", lower_bound=(0, 5), upper_bound=(1, 7))
    values = np.array([entry["item"] for entry in entries])
    assert values.shape == (DRAW_COUNT, 3, 2)
    assert values.min(axis=(0, 1)) == pytest.approx([0, 5], abs=0.02)
    assert values.max(axis=(0, 1)) == pytest.approx([1, 7], abs=0.02)


def test_mask_probability_is_the_probability_of_a_zero():
    entries = draw_entries("mask", "enemy_mask", mask_probability=0.2)
    assert np.mean([entry["item"] for entry in entries]) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("enemy_count", [2, 4])
def test_reflected_enemies_mirror_the_allies(enemy_count):
    allies, enemies = draw_positions("reflect_position", n_enemies=enemy_count, map_x=20, map_y=10)
    np.testing.assert_allclose(enemies[:, :3], allies[:, :enemy_count] * [-1, 1] + [20, 0])
    assert allies.max(axis=(0, 1)) == pytest.approx([9, 10], abs=0.05)
    assert enemies[..., 0].min() >= 10


def test_surrounding_enemies_stand_on_the_diagonals():
    allies, enemies = draw_positions("surrounded", n_enemies=40)
    offsets = np.abs(enemies - 16)
    assert (allies == 16).all()
    np.testing.assert_allclose(offsets[..., 0], offsets[..., 1])
    assert [offsets.min(), offsets.max()] == pytest.approx([2, 16], abs=0.1)
    group_counts = [len(set(map(tuple, points))) for points in enemies.tolist()]
    assert np.bincount(group_counts)[1:] / DRAW_COUNT == pytest.approx([0.25] * 4, abs=0.06)


def test_p_is_the_probability_of_a_reflection():
    allies, _ = draw_positions("surrounded_and_reflect", p=0.8)
    assert (allies[:, 0, 0] != 16).mean() == pytest.approx(0.8, abs=0.05)


def test_registered_distribution_decides_the_teams(monkeypatch):
    class ZealotsAgainstStalkers(smac.Distribution):
        n_tasks = 1

        def __init__(self, config):
            self.size = config["n_units"]

        def generate(self):
            teams = {"ally_team": ["zealot"] * self.size, "enemy_team": ["stalker"] * self.size}
            return {"team_gen": teams}

    monkeypatch.setattr(
        smac.distributions, "DISTRIBUTION_MAP", {**smac.distributions.DISTRIBUTION_MAP}
    )
    smac.register_distribution("custom", ZealotsAgainstStalkers)
    env = create_wrapper(entries={"team_gen": {"dist_type": "custom", "observe": True}})
    env.reset()
    assert env.get_unit_types() == [env.zealot_id] * 5 + [74] * 5


def test_without_start_positions_the_teams_face_each_other():
    config = create_config(RACE_UNITS["zerg"], 1, 1)
    del config["start_positions"]
    env = create_wrapper("zerg", capability_config=config)
    env.reset()
    assert [(unit.pos.x, unit.pos.y) for unit in (env.agents[0], env.enemies[0])] == [
        (8, 16),
        (24, 16),
    ]


@pytest.mark.parametrize(
    ("team_changes", "message"),
    [
        ({"dist_type": "weighted"}, "dist_type 'weighted'"),
        ({"unit_types": ["zelot"]}, "unit_types: unknown unit 'zelot'"),
        ({"weights": [1]}, "weights has 1"),
        ({"weights": [0, 0, 0]}, r"weights: .*\[0.0, 0.0, 0.0\]"),
        ({"exception_unit_types": RACE_UNITS["protoss"]}, "exception_unit_types"),
    ],
)
def test_invalid_team_distribution_is_rejected(team_changes, message):
    team_gen = create_config(RACE_UNITS["protoss"])["team_gen"] | team_changes
    with pytest.raises(simyard.OptionError, match=message):
        create_wrapper(entries={"team_gen": team_gen})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"team_gen": None}, "'team_gen', not None"),
        ({"team_gen": {"item": ["zealot"]}}, "ally_team must list 5"),
        ({"team_gen": {"item": ["marine"] * 5}}, "unknown unit 'marine'"),
        ({"enemy_start_positions": {"item": np.full((5, 2), np.nan)}}, "enemy_start_positions"),
        ({"enemy_mask": {"item": [[0, 1]]}}, r"enemy_mask: .*\(5, 5\)"),
    ],
)
def test_invalid_episode_config_is_rejected_and_changes_nothing(changes, message):
    env = create_wrapper().env
    _, state = env.reset()
    with pytest.raises(smac.CannotResetException, match=message):
        env.reset(env.episode_config | changes)
    np.testing.assert_equal(env.get_state(), state)
    assert env.step([1] * 5)[1] is False
