"""Tests of the BiCNet paper's rewards, the shaping terms, the retreat mask and roles."""

import numpy as np
import pytest

import simyard

STOP, NORTH, SOUTH, EAST, WEST = range(1, 6)
UNITS = {
    "turret": {"like": "marine", "health": 100, "speed": 0, "weapon": {"damage": 9, "period": 60}}
}
# Two duels far apart. In the first step the first marine deals 6, and each marine takes 9.
DUELS = (
    [("marine", 5, 5), ("marine", 5, 25)],
    [("turret", 9, 5), ("turret", 9, 25), ("post", 30, 15)],
)


def run_first_step(skirmish, **options):
    """Run one step of DUELS, and return the rewards and the damage dealt by the first marine."""
    battle = skirmish(*DUELS, units=UNITS, step_mul=16, **options)
    reward = battle.play(battle.attack(0), STOP).reward[0]
    assert [battle.ally(0)["health"], battle.ally(1)["health"]] == [36, 36]
    return reward.tolist(), 100 - battle.enemy(0)["health"]


def test_global_reward_is_enemy_mean_loss_minus_ally_mean_loss(skirmish):
    reward, damage_dealt = run_first_step(skirmish, reward_form="global")
    assert reward == [damage_dealt / 3 - 9] * 2


def test_local_reward_counts_only_nearest_neighbors(skirmish):
    reward, damage_dealt = run_first_step(skirmish, reward_form="local", reward_neighbours=2)
    assert reward == [damage_dealt - 9, -9]
    assert run_first_step(skirmish, reward_form="local", reward_neighbours=1)[0] == [-9, -9]
    all_neighbors_reward = run_first_step(skirmish, reward_form="local", reward_neighbours=99)[0]
    assert all_neighbors_reward == run_first_step(skirmish, reward_form="global")[0]


def test_local_reward_ranks_target_before_nearer_unit(skirmish):
    allies, enemies = [("marine", 5, 5)], [("post", 7, 5), ("post", 5, 10)]
    battle = skirmish(allies, enemies, reward_form="local", reward_neighbours=2)
    assert battle.play(battle.attack(1)).reward.item() == 6


def test_health_gap_rewards_difference_of_loss_fractions(skirmish):
    reward, damage_dealt = run_first_step(skirmish, reward_scale=False, reward_health_gap=100)
    assert reward == pytest.approx([damage_dealt + 100 * (damage_dealt / 1200 - 18 / 90)] * 2)


def test_approach_rewards_own_movement_until_in_range(skirmish):
    allies = [("marine", 2, 10), ("marine", 10, 10), ("marine", 16, 10)]
    battle = skirmish(allies, [("post", 20, 10)], reward_scale=False, reward_approach=2)
    assert battle.play(EAST, WEST, EAST).reward[0].tolist() == pytest.approx([2.25, -2.25, 0])


@pytest.mark.parametrize(("team_weight", "expected_rewards"), [(1, [-5, -5]), (0, [-10, 0])])
def test_death_penalty_is_distributed_by_team_weight(skirmish, team_weight, expected_rewards):
    allies, units = (
        [("frail", 5, 5), ("marine", 25, 25)],
        {"frail": {"like": "marine", "health": 1}},
    )
    options = {"reward_scale": False, "reward_death_penalty": 5, "team_weight": team_weight}
    battle = skirmish(allies, [("turret", 9, 5)], units=UNITS | units, step_mul=16, **options)
    assert battle.play(STOP, STOP).reward[0].tolist() == expected_rewards
    assert not battle.play(STOP, STOP).reward.any()


def test_retreat_below_masks_all_but_retreat_while_enemy_is_visible(skirmish):
    allies, enemies = [("marine", 15, 15), ("marine", 30, 30)], [("turret", 19, 16)]
    battle = skirmish(allies, enemies, units=UNITS, step_mul=16, retreat_below=0.85)
    assert battle.last.mask[0, 0, 1:].all()
    assert np.flatnonzero(battle.play(STOP, STOP).mask[0, 0]).tolist() == [SOUTH, WEST]
    assert battle.play(WEST, STOP, steps=3).mask[0, 0, STOP : WEST + 1].all()


def test_role_observation_matches_unit_definitions(skirmish):
    units = {"spotter": {"like": "marine", "role": "scout"}}
    allies = [("marine", 5, 5), ("medivac", 7, 5), ("spotter", 9, 5)]
    battle = skirmish(allies, [("post", 20, 20)], units=units, obs_roles=True)
    assert battle.last.obs["role"].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("name", "allies", "enemies"),
    [("5m", 5, 5), ("15m_vs_16m", 15, 16), ("10m_vs_13zg", 10, 13), ("20m_vs_30zg", 20, 30)],
)
def test_bicnet_paper_maps_have_expected_team_sizes(name, allies, enemies):
    spec = simyard.make(f"battle/{name}").spec
    assert (spec.agents, spec.heads) == (allies, {"action": 6 + enemies})
