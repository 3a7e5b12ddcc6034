"""An assignment to an attribute of StarCraft2Env has SMAC's effect, or raises an error."""

import copy

import pytest

from simyard.errors import UsageError
from simyard.smac import StarCraft2Env


def play_episode(env):
    """Attack the last available target, or else move east, and return the episode's return."""
    env.reset()
    total_reward, is_done = 0, False
    while not is_done:
        masks = env.get_avail_actions()
        actions = [max(index for index, flag in enumerate(mask) if flag) for mask in masks]
        reward, is_done, _ = env.step([4 if action == 5 else action for action in actions])
        total_reward += reward
    return total_reward


@pytest.mark.parametrize(
    ("name", "value", "argument_name"),
    [
        ("episode_limit", 5, "max_steps"),
        ("reward_win", 1, "reward_win"),
        ("obs_last_action", True, "obs_last_action"),
        ("_move_amount", 3, "move_amount"),
        ("n_agents", 4, "map_name"),
        ("pathing_grid", None, "map_name"),
    ],
)
def test_changing_a_fixed_attribute_is_refused(name, value, argument_name):
    env = copy.deepcopy(StarCraft2Env(map_name="3m"))
    original = getattr(env, name)
    with pytest.raises(UsageError, match=rf"{name} to {value}.*argument {argument_name}"):
        setattr(env, name, value)
    assert getattr(env, name) is original
    setattr(env, name, copy.copy(original))  # an equal value is accepted


def test_subclass_can_set_an_attribute_before_initialization():
    class Subclass(StarCraft2Env):
        def __init__(self):
            self.episode_limit = None
            super().__init__(map_name="3m")

    assert Subclass().episode_limit == 60


def test_assigned_max_reward_scales_later_episodes():
    env = StarCraft2Env(map_name="3m", seed=1)
    play_episode(env)
    expected_return = play_episode(copy.deepcopy(env)) / 2
    env.max_reward *= 2
    assert play_episode(env) == pytest.approx(expected_return)
    assert expected_return > 0


def test_first_reset_adds_enemy_health_to_assigned_max_reward():
    env = StarCraft2Env(map_name="3m")
    env.max_reward = 100
    env.reset()
    assert env.max_reward == 100 + 3 * 45
