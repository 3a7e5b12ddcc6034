"""The PettingZoo adapter's dead agents, final steps, render modes and conversions."""

import numpy as np
import pytest
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils.conversions import parallel_to_aec

import simyard
from simyard.pettingzoo import parallel_env

STOP = 1  # legal for every living agent of a battle


def select_attacks(infos):
    """Attack the last enemy in range, or else move east."""
    actions = {}
    for agent, info in infos.items():
        last_legal = np.flatnonzero(info["action_mask"])[-1]
        actions[agent] = 4 if last_legal < 6 and info["action_mask"][4] else last_legal
    return actions


@pytest.mark.parametrize("env_id", ["battle/3m", "battle/2s3z"])
def test_every_agent_receives_the_teams_return(env_id):
    env = parallel_env(env_id)
    infos = env.reset(seed=0)[1]
    returns, reward_after_death = dict.fromkeys(env.agents, 0.0), 0.0
    while env.agents:
        dead_agents = set(env.possible_agents) - set(env.alive_agents)
        _, rewards, _, _, infos = env.step(select_attacks(infos))
        for agent, reward in rewards.items():
            returns[agent] += reward
        reward_after_death += sum(rewards[agent] for agent in dead_agents)
    assert reward_after_death > 0
    assert returns == pytest.approx(dict.fromkeys(env.possible_agents, infos["agent_0"]["return"]))


def test_stranded_agents_receive_the_teams_return():
    env = parallel_env("delivcoal", energy=1.0)
    env.reset(seed=0)
    for agent in env.agents:
        env.action_space(agent).seed(0)
    returns, alive_counts = dict.fromkeys(env.agents, 0.0), set()
    while env.agents:
        alive_counts.add(len(env.alive_agents))
        _, rewards, _, _, infos = env.step({a: env.action_space(a).sample() for a in env.agents})
        for agent, reward in rewards.items():
            returns[agent] += reward
    assert len(alive_counts) > 1
    assert returns == pytest.approx(dict.fromkeys(returns, infos["agent_0"]["return"]), abs=1e-5)


def test_dead_agent_observes_zeros_and_its_action_is_ignored():
    env = parallel_env("battle/3m")
    env.reset(seed=0)
    while len(env.alive_agents) == 3:
        env.step(dict.fromkeys(env.agents, STOP))
    (dead_agent,) = set(env.agents) - set(env.alive_agents)
    for agents in (env.agents, env.alive_agents):
        obs, _, terminated, _, infos = env.step(dict.fromkeys(agents, STOP))
        assert not obs[dead_agent].any()
        assert not terminated[dead_agent]
        assert np.flatnonzero(infos[dead_agent]["action_mask"]).tolist() == [0]


@pytest.mark.parametrize("remove_dead_agents", [False, True])
def test_truncated_step_equals_an_untruncated_one(address, remove_dead_agents):
    def run_steps(**options):
        env = parallel_env(
            "battle/3m", render_mode="rgb_array", remove_dead_agents=remove_dead_agents, **options
        )
        env.reset(seed=0)
        for _ in range(12):
            obs, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, STOP))
        masks = {agent: info["action_mask"] for agent, info in infos.items()}
        return env, (obs, masks, terminated, env.alive_agents, env.state()), truncated

    untruncated_env, expected, _ = run_steps()
    env, actual, truncated = run_steps(max_cycles=12, address=address)
    assert 0 < len(env.alive_agents) < 3
    np.testing.assert_equal(actual, expected)
    assert np.array_equal(env.render(), untruncated_env.render())
    assert [agent for agent in truncated if truncated[agent]] == untruncated_env.agents


def test_step_after_the_end_returns_empty_dicts():
    env = parallel_env("battle/3m", max_cycles=1)
    env.reset()
    actions = dict.fromkeys(env.agents, STOP)
    env.step(actions)
    assert env.step({}) == env.step(actions) == ({}, {}, {}, {}, {})


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"agent_0": 1, "agent_1": [1], "agent_2": 1}, r"agent_1.*shape \(\), not \(1,\)"),
        ({"agent_0": 1, "agent_2": 1}, "agent_1"),
        ({"agent_9": 1}, "agent_9"),
        ([1, 1, 1], "dict.*list"),
    ],
)
def test_invalid_actions_are_rejected(actions, message):
    env = parallel_env("battle/3m")
    env.reset()
    with pytest.raises(simyard.ActionError, match=message):
        env.step(actions)


@pytest.mark.parametrize("keyword", ["num_envs", "remove_dead_agents", "render_mode"])
def test_invalid_keyword_value_is_rejected(keyword):
    with pytest.raises(simyard.OptionError, match=f"{keyword}.*2"):
        parallel_env("battle/3m", **{keyword: 2})


@pytest.mark.filterwarnings("error")
def test_api_test_passes_when_dead_agents_are_removed():
    parallel_api_test(parallel_env("battle/3m", remove_dead_agents=True))


@pytest.mark.parametrize("remove_dead_agents", [False, True])
def test_aec_conversion_passes_the_api_test(remove_dead_agents):
    api_test(parallel_to_aec(parallel_env("battle/3m", remove_dead_agents=remove_dead_agents)), 40)


def test_human_mode_draws_the_frame_in_a_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    human, reference = (parallel_env("snake", render_mode=mode) for mode in ("human", "rgb_array"))
    for env in (human, reference):
        env.reset(seed=0)
        env.step({"agent_0": 0})
    pixels = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert np.array_equal(pixels, reference.render())
    assert human.render() is None
    human.close()
    assert pygame.display.get_surface() is None
