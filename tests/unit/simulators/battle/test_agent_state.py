"""Tests of the observation `agent_state`."""

import numpy as np
import pytest

import simyard

STOP, NORTH = 1, 2


def test_agent_state_matches_hand_computed(skirmish):
    battle = skirmish(
        [("marine", 4, 16), ("marine", 4, 22)], [("marine", 22, 16)], obs_agent_state=True
    )
    step = battle.play(STOP, STOP)
    last_action = np.eye(7)[STOP].tolist()
    other_ally = [1, 6 / 9, 0, 6 / 9, 1, 0, -12 / 32, 6 / 32, *last_action]
    unseen_enemy = [0, 0, 2, 2, 0, 1, 6 / 32, 0]
    own = [1, 0, 0, 0, 1, -12 / 32, 0, *last_action]
    expected = [*other_ally, *unseen_enemy, 1, 1, 1, 1, *own, 1, 0]
    assert step.obs["agent_state"][0, 0] == pytest.approx(expected)


def test_dead_agent_keeps_only_its_index():
    env = simyard.make("battle/3m", obs_agent_state=True, kill_unit_step_mul=1)
    env.reset()
    states = env.step({"action": [[NORTH] * 3], "kill": [[0, 1, 0]]}).obs["agent_state"][0]
    assert states[1].tolist() == [0] * 78 + [0, 1, 0]
    assert not states[0, :17].any()
    assert states[0, 17:34].any()
