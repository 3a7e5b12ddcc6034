"""Tests of weapons, armor, shields, splash damage and healing against hand-computed values."""

import numpy as np
import pytest

import simyard

STOP, NORTH, SOUTH, EAST, WEST = range(1, 6)


def make_passive_unit(base_unit: str) -> dict[str, object]:
    """Return an immobile variant of `base_unit` with no weapon range and no regeneration."""
    return {"like": base_unit, "speed": 0, "range": 0, "scan": 0, "regeneration": 0}


def get_damage_taken(unit: dict[str, float], max_hit_points: float) -> float:
    """Return the health plus shield that `unit` has lost."""
    return max_hit_points - unit["health"] - unit["shield"]


@pytest.mark.parametrize(
    ("attacker", "victim", "max_hit_points", "expected_damage"),
    [
        ("marine", "marine", 45, 6),
        ("marine", "marauder", 125, 6 - 1),  # Armor subtracts 1.
        ("marauder", "marauder", 125, 20 - 1),  # The bonus against armored units applies.
        ("marauder", "marine", 45, 10),
        ("stalker", "stalker", 160, 18),  # Armor does not apply to shields.
        ("stalker", "spine_crawler", 300, 18 - 2),
        ("colossus", "marine", 45, 2 * 15),
        ("hydralisk", "zealot", 150, 12),
    ],
)
def test_single_attack_deals_hand_computed_damage(
    skirmish, attacker, victim, max_hit_points, expected_damage
):
    battle = skirmish(
        [(attacker, 10, 10)], [("target", 14, 10)], units={"target": make_passive_unit(victim)}
    )
    battle.play(6)
    battle.play(STOP, steps=2)  # Wait for a missile in flight to hit.
    assert get_damage_taken(battle.enemy(), max_hit_points) == pytest.approx(expected_damage)


def test_zealot_attack_hits_twice(skirmish):
    battle = skirmish([("zealot", 10, 10)], [("post", 11.05, 10)])
    battle.play(6, steps=2)
    assert get_damage_taken(battle.enemy(), 1000) == 16


def test_armor_reduces_damage_that_exceeds_shield(skirmish):
    low_shield_unit = make_passive_unit("stalker") | {"shield": 4}
    battle = skirmish([("marine", 10, 10)], [("thin", 14, 10)], units={"thin": low_shield_unit})
    battle.play(6)
    assert (battle.enemy()["shield"], battle.enemy()["health"]) == (0, 80 - (6 - 4 - 1))


def test_minimum_damage_is_half_a_point(skirmish):
    armored_unit = make_passive_unit("marine") | {"armour": 50}
    battle = skirmish([("marine", 10, 10)], [("plated", 14, 10)], units={"plated": armored_unit})
    battle.play(6)
    assert battle.enemy()["health"] == 44.5


def test_marine_attack_rate_matches_starcraft(skirmish):
    battle = skirmish([("marine", 10, 10)], [("post", 14, 10)])
    battle.play(6, steps=250)
    assert get_damage_taken(battle.enemy(), 1000) / 6 / 250 == pytest.approx(8 / 14.27, rel=0.02)


def test_allies_attack_only_when_ordered(skirmish):
    battle = skirmish([("marine", 10, 10)], [("marine", 14, 10)])
    for action in (STOP, NORTH, SOUTH, STOP):
        battle.play(action)
    assert battle.ally()["health"] < 45
    assert battle.enemy()["health"] == 45


def test_attacker_moves_into_weapon_range(skirmish):
    battle = skirmish(
        [("marine", 10, 10)], [("target", 16, 10)], units={"target": make_passive_unit("marine")}
    )
    battle.play(6)
    assert 5.75 - 2.25 / 16 < 16 - battle.ally()["x"] <= 5.75
    assert battle.enemy()["health"] == 39


def test_new_order_cancels_wind_up_without_cooldown(skirmish):
    slow_unit = {"like": "marine", "weapon": {"wind_up": 0.75}}
    battle = skirmish([("slow", 10, 10)], [("post", 14, 10)], units={"slow": slow_unit})
    battle.play(6)
    battle.play(STOP, steps=2)
    assert (battle.enemy()["health"], battle.ally()["cooldown"]) == (1000, 0)
    battle.play(6, steps=2)
    assert battle.enemy()["health"] == 994


def test_missile_hits_after_flight_time_and_attacker_death(skirmish):
    missile_unit = {"like": "marine", "health": 1, "weapon": {"missile_speed": 1}}
    allies, enemies = [("lobber", 10, 10), ("post", 2, 30)], [("marine", 14, 10)]
    battle = skirmish(allies, enemies, units={"lobber": missile_unit})
    battle.play(6, STOP, steps=4)
    assert (battle.ally()["health"], battle.enemy()["health"]) == (0, 45)
    battle.play(6, STOP, steps=5)
    assert battle.enemy()["health"] == 39


def test_shield_regenerates_after_ten_seconds_without_reward(skirmish):
    battle = skirmish(
        [("stalker", 10, 10)], [("target", 14, 10)], units={"target": make_passive_unit("stalker")}
    )
    battle.play(6)
    battle.play(STOP, steps=19)
    assert battle.enemy()["shield"] == 62
    battle.play(STOP, steps=2)
    initial_value = battle.enemy()["shield"]
    assert battle.play(STOP).reward[0, 0] == 0
    assert battle.enemy()["shield"] - initial_value == pytest.approx(1)


def test_zerg_units_regenerate_health(skirmish):
    passive_unit = {"like": "hydralisk", "speed": 0, "range": 0, "scan": 0}
    battle = skirmish([("marine", 10, 10)], [("still", 14, 10)], units={"still": passive_unit})
    battle.play(6)
    initial_value = battle.enemy()["health"]
    battle.play(STOP, steps=10)
    assert battle.enemy()["health"] - initial_value == pytest.approx(5 * 0.2734, abs=1e-3)


def test_colossus_beam_hits_across_target_without_friendly_fire(skirmish):
    posts = [("post", 15, 10), ("post", 15, 11.5), ("post", 15, 13), ("post", 16.5, 10)]
    battle = skirmish([("colossus", 10, 10), ("post", 15, 8.8)], posts)
    battle.play(battle.attack(0), STOP, steps=2)
    assert [get_damage_taken(battle.enemy(i), 1000) for i in range(4)] == [20, 20, 0, 0]
    assert battle.ally(1)["health"] == 1000


@pytest.mark.parametrize("is_killed", [False, True])
def test_baneling_blast_damages_opponents_within_radius(skirmish, is_killed):
    low_health_unit = {"like": "baneling", "health": 1, "speed": 0, "range": 0 if is_killed else 1}
    allies = [("marine", 10, 10), ("marine", 11.5, 12.4), ("marine", 14.5, 10)]
    enemies = [("frail", 11.5, 10), ("post", 12.5, 9)]
    battle = skirmish(allies, enemies, units={"frail": low_health_unit})
    battle.play(battle.attack(0) if is_killed else STOP, STOP, STOP)
    battle.play(STOP, STOP, STOP, steps=2)
    assert [battle.ally(i)["health"] for i in range(3)] == [10, 10, 45]
    assert (battle.enemy(0)["health"], battle.enemy(1)["health"]) == (0, 1000)


def test_only_anti_air_weapons_damage_air_units(skirmish):
    air_unit = {"like": "medivac", "speed": 0}
    allies, enemies = (
        [("marauder", 10, 10), ("marine", 10, 12)],
        [("hover", 14, 11), ("post", 30, 30)],
    )
    battle = skirmish(allies, enemies, units={"hover": air_unit})
    battle.play(battle.attack(0), STOP, steps=3)
    assert battle.enemy()["health"] == 150
    battle.play(STOP, battle.attack(0))
    assert battle.enemy()["health"] == 145


def test_medivac_heals_nine_per_second_and_spends_energy(skirmish):
    single_shot_unit = {"like": "marine", "speed": 0, "weapon": {"damage": 100, "period": 60}}
    allies = [("marauder", 10, 10), ("medivac", 6, 10)]
    battle = skirmish(allies, [("once", 15.5, 10)], units={"once": single_shot_unit})
    battle.play(STOP, WEST, steps=1)
    battle.play(STOP, EAST, steps=1)
    battle.play(STOP, 6, steps=3)
    health, energy = battle.ally(0)["health"], battle.ally(1)["energy"]
    battle.play(STOP, 6, steps=2)
    assert health < 100
    assert battle.ally(0)["health"] - health == pytest.approx(9)
    assert battle.ally(1)["energy"] - energy == pytest.approx(0.5625 - 9 * 0.33, abs=1e-4)


def test_either_side_can_win_symmetric_duel():
    duel_unit = {"like": "marine", "health": 6, "speed": 0}
    map_config = {
        "limit": 20,
        "allies": [{"unit": "duellist", "at": [10, 10]}],
        "enemies": [{"unit": "duellist", "at": [14, 10]}],
        "units": {"duellist": duel_unit},
    }
    env = simyard.make("battle/custom", map=map_config, num_envs=500, seed=1)
    env.reset()
    won = env.step(np.full((500, 1), 6)).episodes["won"]
    assert 0 < won.sum() < len(won) == 500


@pytest.mark.parametrize(("grip", "expect_pursuit"), [(0, True), (2, False)])
def test_grip_keeps_retreating_target_in_range(skirmish, grip, expect_pursuit):
    melee_unit = {"like": "zealot", "weapon": {"grip": grip, "damage": 1}}
    battle = skirmish([("marine", 10, 10)], [("brawler", 10.9, 10)], units={"brawler": melee_unit})
    battle.play(STOP, steps=2)
    battle.play(WEST)
    battle.play(STOP, steps=3)
    assert (battle.enemy()["x"] < 10.8) == expect_pursuit


def test_stopped_colossus_fires_without_an_order(skirmish):
    battle = skirmish([("colossus", 10, 10)], [("post", 15, 10)])
    battle.play(STOP, steps=61)
    attack_count = get_damage_taken(battle.enemy(), 1000) / 20
    assert attack_count == pytest.approx(61 * 8 / 24.5, abs=1)  # The replays' period is 24.5 loops.


@pytest.mark.parametrize(("blocker_x", "expected_damage"), [(30, 0), (11.95, 20)])
def test_colossus_with_move_order_fires_only_when_blocked(skirmish, blocker_x, expected_damage):
    blocker = make_passive_unit("marine") | {"gait": "strides", "radius": 1}
    allies = [("blocker", blocker_x, 10), ("colossus", 10, 10)]
    battle = skirmish(allies, [("post", 12, 15)], units={"blocker": blocker})
    battle.play(STOP, EAST, steps=3)
    assert get_damage_taken(battle.enemy(), 1000) == expected_damage


def test_colossus_damage_arrives_eight_loops_after_order_despite_move(skirmish):
    battle = skirmish([("colossus", 10, 10)], [("post", 10, 5)], step_mul=1)
    battle.play(6)
    battle.play(NORTH, steps=6)
    assert battle.enemy()["health"] == 1000
    battle.play(NORTH)
    assert battle.enemy()["health"] == 980


@pytest.mark.parametrize(("elapsed_loops", "expected_damage"), [(2, 0), (5, 20)])
def test_new_target_cancels_only_a_recent_beam(skirmish, elapsed_loops, expected_damage):
    battle = skirmish([("colossus", 10, 10)], [("post", 10, 5), ("post", 15, 10)], step_mul=1)
    battle.play(battle.attack(0), steps=elapsed_loops)
    battle.play(battle.attack(1), steps=10)
    assert get_damage_taken(battle.enemy(0), 1000) == expected_damage


def test_beam_follows_moving_target(skirmish):
    units = {"runner": {"like": "zergling", "regeneration": 0}}
    battle = skirmish(
        [("colossus", 10, 10)], [("runner", 10, 5)], units=units, rules={"hunt": True}
    )
    battle.play(6)
    assert battle.enemy()["y"] > 6
    assert battle.enemy()["health"] == 35 - 2 * 15


def test_auto_fire_is_rejected_for_exploding_unit(skirmish):
    bomb = {"like": "baneling", "weapon": {"auto_fire": True}}
    with pytest.raises(simyard.OptionError, match=r"auto_fire .* burst .* 2\.2"):
        skirmish([("bomb", 10, 10)], [("post", 14, 10)], units={"bomb": bomb})


@pytest.mark.parametrize(("changes_target", "expected_damage"), [(True, 16), (False, 8)])
def test_stop_cancels_second_zealot_hit_and_new_target_does_not(
    skirmish, changes_target, expected_damage
):
    posts = [("post", 10, 8.95), ("post", 14, 10)]
    battle = skirmish([("zealot", 10, 10)], posts, step_mul=4)
    battle.play(battle.attack(0))
    assert get_damage_taken(battle.enemy(0), 1000) == 8
    battle.play(battle.attack(1) if changes_target else STOP)
    assert get_damage_taken(battle.enemy(0), 1000) == expected_damage
