"""Tests of movement, collisions, terrain, and the enemies' pathfinding and target selection."""

import itertools

import numpy as np
import pytest

import simyard
from simyard.simulators.battle.scenario import Scenario

STOP, NORTH, SOUTH, EAST, WEST = range(1, 6)
DISTANT_ENEMIES = [("post", 31, 31)]
WALL_TERRAIN = "\n".join(["." * 16] * 3 + ["." * 7 + "##" + "." * 7] * 13)
CLIFF_FACE_TERRAIN = "\n".join(["." * 7 + "+" + "^" * 8] * 16)
CLIFF_TERRAIN = "\n".join(["." * 8 + "^" * 8] * 16)


def get_position(unit: dict[str, float]) -> tuple[float, float]:
    """Return the (x, y) position of `unit`."""
    return unit["x"], unit["y"]


def test_marine_moves_at_full_speed_and_turns_and_stops_instantly(skirmish):
    battle = skirmish([("marine", 10, 10)], DISTANT_ENEMIES)
    positions = []
    for action in (EAST, WEST, NORTH, STOP, SOUTH):
        battle.play(action)
        positions.append(get_position(battle.ally()))
    expected = [(11.125, 10), (10, 10), (10, 11.125), (10, 11.125), (10, 10)]
    np.testing.assert_allclose(positions, expected, atol=1e-4)


def test_medivac_accelerates_to_full_speed(skirmish):
    battle = skirmish([("marine", 2, 2), ("medivac", 10, 10)], DISTANT_ENEMIES)
    x_positions = [10.0]
    for _ in range(4):
        battle.play(STOP, EAST)
        x_positions.append(battle.ally(1)["x"])
    step_distances = np.diff(x_positions)
    assert step_distances[0] < 0.4 < step_distances[1] < step_distances[3] <= 2.75 / 2 + 1e-4
    assert step_distances[:2] == pytest.approx([0.33, 0.90], abs=0.05)  # From the replays.


def test_3m_start_positions_match_starcraft():
    step = simyard.make("battle/3m", num_envs=200, obs_units=True).reset()
    allies, enemies = np.split(step.obs["units"][..., 1:3], 2, axis=1)
    np.testing.assert_allclose(allies[0], [(9, 15.3115), (9, 16), (9.6885, 16)], atol=1e-3)
    center, south, east = (22.859, 16.002), (22.859, 15.314), (23.548, 16.002)
    orders = [(center, south, east), (center, east, south)]
    orders += [order[::-1] for order in orders]
    matches = np.abs(enemies[:, None] - np.array(orders)).max(axis=(2, 3)) < 2e-3
    assert matches.any(axis=1).all()
    assert matches.sum(axis=0).min() > 30


def test_terrain_edge_masks_move_and_stops_ground_unit():
    env = simyard.make("battle/3m", obs_units=True)
    step = env.reset()
    while step.mask[0, 0, SOUTH]:
        step = env.step([[SOUTH, STOP, STOP]])
    assert 7.3125 <= step.obs["units"][0, 0, 2] < 8


def test_ground_unit_steers_around_stationary_enemy(skirmish):
    battle = skirmish([("marine", 10, 10)], [("post", 12, 10)])
    battle.play(EAST, steps=4)
    assert battle.ally()["x"] > 13
    assert get_position(battle.enemy()) == (12, 10)


def test_moving_unit_pushes_idle_ally_aside(skirmish):
    battle = skirmish([("marine", 10, 10), ("marine", 11, 10.2)], DISTANT_ENEMIES)
    battle.play(EAST, STOP, steps=2)
    assert battle.ally(0)["x"] > 12
    assert battle.ally(1)["y"] > 10.5


def test_head_on_units_pass_on_the_right(skirmish):
    battle = skirmish([("marine", 10, 10), ("marine", 12, 10)], DISTANT_ENEMIES)
    battle.play(EAST, WEST, steps=2)
    assert battle.ally(0)["x"] > battle.ally(1)["x"]
    assert battle.ally(0)["y"] < 10 < battle.ally(1)["y"]


def test_enemy_finds_path_around_wall(skirmish):
    rules = {"terrain": WALL_TERRAIN, "hunt": True}
    battle = skirmish([("post", 3, 2)], [("zergling", 13, 2)], rules=rules)
    y_positions = []
    for _ in range(25):
        battle.play(STOP)
        y_positions.append(battle.enemy()["y"])
    assert max(y_positions) > 12.5
    assert battle.ally()["health"] < 1000


@pytest.mark.parametrize(("unit", "expect_crossing"), [("stalker", False), ("colossus", True)])
def test_only_striding_unit_crosses_cliff(skirmish, unit, expect_crossing):
    battle = skirmish([(unit, 5, 5)], [("post", 1, 15)], rules={"terrain": CLIFF_TERRAIN})
    battle.play(EAST, steps=5)
    assert (battle.ally()["x"] > 8) == expect_crossing


@pytest.mark.parametrize("name", ["corridor", "so_many_baneling", "2c_vs_64zg", "zerg_20_vs_23"])
def test_ground_units_stay_on_walkable_cells_with_little_overlap(name):
    env = simyard.make(f"battle/{name}", num_envs=8, obs_units=True)
    scenario = Scenario.from_spec(env.spec)
    is_walkable = np.array([list(row) for row in reversed(scenario.map.rows)]) != "#"
    radii = np.array(
        [unit.radius * (unit.gait == "walks") for unit in scenario.unit_types.values()]
    )
    env.reset()
    overlap_fractions = []
    for _ in range(60):
        unit_table = env.step(env.sample_actions()).obs["units"]
        x, y = unit_table[..., 1].astype(int), unit_table[..., 2].astype(int)
        assert is_walkable[y, x].all()
        radius = radii[unit_table[..., 0].astype(int)] * (unit_table[..., 3] > 0)
        distances = np.linalg.norm(
            unit_table[:, :, None, 1:3] - unit_table[:, None, :, 1:3], axis=-1
        )
        can_collide = (radius[:, :, None] * radius[:, None] > 0) & ~np.eye(len(x[0]), dtype=bool)
        is_overlapping = can_collide & (distances < 0.5 * (radius[:, :, None] + radius[:, None]))
        overlap_fractions.append(is_overlapping.any(axis=2).mean())
    assert np.mean(overlap_fractions) < 0.08


def test_enemy_waits_at_objective_until_ally_approaches(skirmish):
    battle = skirmish([("marine", 4, 4)], [("marine", 26, 20)], rules={"objective": [16, 20]})
    battle.play(STOP, steps=20)
    assert get_position(battle.enemy()) == pytest.approx((16, 20), abs=0.05)
    for action in itertools.islice(itertools.cycle([NORTH, EAST]), 24):
        battle.play(action)
    assert battle.ally()["health"] < 45


def test_enemy_prefers_attacker_over_nearest_ally(skirmish):
    high_health_unit = {"like": "marine", "health": 1000}
    allies = [("tough", 10, 10), ("tough", 12, 11)]
    battle = skirmish(allies, [("tough", 15, 10)], units={"tough": high_health_unit})
    battle.play(STOP, STOP, steps=4)
    assert battle.ally(0)["health"] == 1000 > battle.ally(1)["health"]
    battle.play(6, STOP, steps=2)
    health_after_switch = battle.ally(1)["health"]
    battle.play(6, STOP, steps=6)
    assert battle.ally(0)["health"] < 1000
    assert battle.ally(1)["health"] == health_after_switch


def test_enemy_hit_from_range_alerts_nearby_enemies(skirmish):
    enemies = [("zealot", 16, 10), ("zealot", 19, 10), ("zealot", 28, 10)]
    sniper = {"like": "stalker", "radius": 0.125}
    battle = skirmish([("sniper", 10, 10)], enemies, units={"sniper": sniper})
    battle.play(STOP, steps=4)
    assert battle.enemy(0)["x"] == 16
    battle.play(battle.attack(0), steps=2)
    assert battle.enemy(0)["x"] < 16
    assert battle.enemy(1)["x"] < 19
    assert battle.enemy(2)["x"] == 28


def test_enemy_medivac_heals_damaged_teammate(skirmish):
    passive_unit = {"like": "marauder", "speed": 0, "range": 0, "scan": 0}
    enemies = [("passive", 14, 10), ("medivac", 18, 10)]
    battle = skirmish([("stalker", 10, 10)], enemies, units={"passive": passive_unit})
    battle.play(battle.attack(0), steps=2)
    assert battle.enemy()["health"] < 125
    battle.play(STOP, steps=8)
    assert battle.enemy()["health"] == 125


def test_walking_unit_is_not_pushed_beyond_its_speed(skirmish):
    battle = skirmish([("stalker", 9, 16), ("zealot", 10.07, 16)], DISTANT_ENEMIES)
    start_x = battle.ally(1)["x"]
    battle.play(EAST, EAST, steps=2)
    assert battle.ally(1)["x"] - start_x == pytest.approx(2 * 1.125, abs=1e-3)


def test_cliff_face_masks_move_but_admits_striding_unit(skirmish):
    rules = {"terrain": CLIFF_FACE_TERRAIN}
    battle = skirmish([("colossus", 5.9, 5), ("colossus", 6.5, 9)], [("post", 1, 15)], rules=rules)
    assert battle.last.mask[0, :, EAST].tolist() == [True, False]
    battle.play(EAST, STOP)
    assert battle.ally()["x"] == pytest.approx(5.9 + 1.125)


def test_zerglings_enter_plateau_around_the_end_of_the_ramp():
    env = simyard.make("battle/2c_vs_64zg", obs_units=True)
    env.reset()
    crossing_x = []
    for _ in range(16):
        x, y = env.step([[STOP, STOP]]).obs["units"][0, 2:, 1:3].T
        crossing_x.extend(x[(y > 12) & (y < 13)])
    assert len(crossing_x) > 20
    assert np.abs(np.array(crossing_x) - 16).min() > 11  # In the replays, x is above 27.4.


@pytest.mark.parametrize(("unit", "is_targeted"), [("stalker", False), ("colossus", True)])
def test_only_auto_firing_ally_is_a_threat_without_an_order(skirmish, unit, is_targeted):
    units = {"decoy": {"like": "marine", "health": 1000}, "far": {"like": unit, "range": 0}}
    battle = skirmish([("decoy", 12, 12), ("far", 10, 10)], [("marine", 15, 10)], units=units)
    battle.play(STOP, STOP, steps=3)
    assert battle.enemy()["target"] == int(is_targeted)


def test_enemy_leaves_harmless_target_for_attacker_beyond_scan_range(skirmish):
    battle = skirmish([("colossus", 3, 10), ("post", 14, 10)], [("zealot", 13, 10)])
    battle.play(STOP, STOP, steps=2)
    assert battle.enemy()["target"] == 1
    battle.play(EAST, STOP, steps=2)
    battle.play(STOP, STOP, steps=2)
    assert battle.enemy()["target"] == 0


def test_enemy_keeps_pursuing_threat_when_another_is_nearer(skirmish):
    units = {"unarmed": {"like": "colossus", "range": 0}, "slow": {"like": "zealot", "speed": 0.1}}
    battle = skirmish([("unarmed", 10, 10), ("unarmed", 14, 17)], [("slow", 15, 10)], units=units)
    battle.play(STOP, STOP, steps=2)
    battle.play(WEST, SOUTH, steps=4)
    assert battle.enemy()["target"] == 0


def test_hunting_enemy_keeps_its_first_target(skirmish):
    allies = [("marine", 10, 17), ("post", 10, 10)]
    slow_unit = {"like": "zealot", "speed": 0.1}
    battle = skirmish(allies, [("slow", 16, 12)], units={"slow": slow_unit}, rules={"hunt": True})
    for action in (EAST, EAST, EAST, SOUTH, SOUTH, SOUTH, 6, 6, 6):
        battle.play(action, STOP)
    assert battle.enemy()["shield"] < 50
    assert battle.enemy()["target"] == 1


def test_random_hunt_splits_enemies_evenly():
    env = simyard.make("battle/2c_vs_64zg", num_envs=16, obs_units=True, step_mul=1)
    env.reset()
    targets = env.step(np.full((16, 2), STOP)).obs["units"][:, 2:, 7]
    assert targets.mean() == pytest.approx(0.5, abs=0.05)


def test_enemy_waits_for_backswing_and_delay_before_pursuit(skirmish):
    battle = skirmish([("marine", 10.3, 10)], [("marine", 16, 10)], step_mul=1)
    while battle.ally()["health"] == 45:
        battle.play(STOP)
    battle.play(WEST, steps=12 + 2)  # The backswing is 0.75 s, or 12 loops.
    assert battle.enemy()["x"] == 16
    battle.play(WEST)
    assert battle.enemy()["x"] < 16


def test_melee_crowd_surrounds_target_from_every_quadrant(skirmish):
    zerglings = [("zergling", 14 + column, 15 + row) for column in range(3) for row in range(3)]
    battle = skirmish([("post", 11, 16)], zerglings, rules={"objective": [11, 16]})
    battle.play(STOP, steps=8)
    offsets = battle.table[1:, 1:3] - (11, 16)
    adjacent_offsets = offsets[np.linalg.norm(offsets, axis=1) <= 0.5 + 0.375 + 0.1]
    assert len(adjacent_offsets) >= 6  # A ring at this distance has room for eight.
    assert len(np.unique(adjacent_offsets > 0, axis=0)) == 4
