"""Tests of the low-level control options, and of sampled teams of unequal size."""

import numpy as np
import pytest

import simyard

NO_OP, STOP, NORTH, SOUTH, EAST, WEST = range(6)


def test_raw_no_op_keeps_previous_order(skirmish):
    battle = skirmish([("marine", 10, 10)], [("post", 30, 30)], raw_actions=True)
    battle.play(EAST)
    battle.play(NO_OP, steps=3)
    assert battle.ally()["x"] == pytest.approx(12, abs=0.1)  # One step covers only 1.125.


def test_raw_move_toward_wall_is_legal_but_not_in_range(skirmish):
    battle = skirmish([("marine", 31.5, 10)], [("post", 2, 2)], raw_actions=True)
    step = battle.play(EAST)
    assert (step.mask[0, 0, EAST], step.obs["in_range"][0, 0, EAST]) == (True, False)
    assert battle.ally()["x"] < 32


@pytest.mark.parametrize(("remaining_loops", "loops_walked"), [(0, 7), (2, 6), (8, 0), (64, 0)])
def test_kill_head_kills_selected_agent_mid_step(skirmish, remaining_loops, loops_walked):
    allies = [("marine", 10, 10), ("marine", 10, 20)]
    battle = skirmish(allies, [("post", 30, 30)], kill_unit_step_mul=remaining_loops)
    step = battle.env.step({"action": [[EAST, EAST]], "kill": [[1, 0]]})
    assert step.alive.tolist() == [[False, True]]
    loop_distance = 2.25 / 16  # Movement is computed for up to two loops at once.
    distance = step.obs["units"][0, 0, 1] - 10
    assert distance == pytest.approx(loops_walked * loop_distance, abs=1.01 * loop_distance)


@pytest.mark.parametrize(("min_attack_range", "is_legal"), [(2, False), (3.5, True)])
def test_min_attack_range_extends_melee_unit_mask(skirmish, min_attack_range, is_legal):
    options = {"use_unit_ranges": True, "min_attack_range": min_attack_range}
    battle = skirmish([("zealot", 10, 10)], [("post", 13, 10)], **options)
    assert battle.last.mask[0, 0, 6] == is_legal


def test_reward_weights_with_zero_max_return_are_rejected():
    with pytest.raises(simyard.OptionError, match="reward_win=-165"):
        simyard.make("battle/3m", reward_win=-165)  # 3 x (45 health + 10 for a death)


def test_smaller_enemy_team_is_sampled_as_subset_of_allies():
    map_config = {"like": "terran_5_vs_5", "lottery": {"allies": 6, "enemies": 2}}
    env = simyard.make("battle/custom", map=map_config, num_envs=300, obs_units=True)
    unit_table = env.reset().obs["units"]
    one_hot_types = np.eye(3)[unit_table[..., 0].astype(int)]  # marauder, marine, medivac
    ally_counts, enemy_counts = one_hot_types[:, :6].sum(axis=1), one_hot_types[:, 6:].sum(axis=1)
    assert (enemy_counts <= ally_counts).all()
    assert (enemy_counts[:, 2] < 2).all()
    assert ((unit_table[..., 1:3] > 0) & (unit_table[..., 1:3] < 32)).all()
    assert env.spec.heads == {"action": 6 + 6}  # A medivac can heal any ally.
