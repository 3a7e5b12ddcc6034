"""The search, against values that are worked out independently."""

import copy
import itertools

import numpy as np
import pytest
import torch

import simyard
from simyard import _native
from simyard.errors import LimitError, OptionError, SnapshotError, TrainingError
from simyard.policies import parse_policy
from simyard.search import RootStatistics, Search, SearchSettings
from tests.support.snake_model import SnakeModel

GAMMA = 0.9
PAY = {"move": -0.01, "food": 1.0, "crash": -1.0}
SMALL = {"width": 4, "height": 4, "view": "cells", "food_reward": 1, "crash_reward": -1}
UP, RIGHT, DOWN, LEFT = range(4)


def create_snake_env(envs, seed=0, **options):
    env = simyard.make("snake", num_envs=envs, seed=seed, **SMALL | options)
    return env, env.reset()


def build_constant_policy(spec, value=0.0, logits=(0, 0, 0, 0)):
    policy = parse_policy({"kind": "twin", "actor_widths": [1], "critic_widths": [1]}).build(spec)
    with torch.no_grad():
        for network, bias in ((policy.actor, logits), (policy.critic, [value])):
            network.output.weight.zero_()
            network.output.bias.copy_(torch.tensor(bias))
    return policy


def run_search(env, policy=None, seed=0, scale=1.0, **settings):
    policy = policy or build_constant_policy(env.spec)
    search = Search(env.spec, policy, SearchSettings(**settings), gamma=GAMMA, reward_scale=scale)
    return search(env.snapshot(), seed)


def build_reference_models(step):
    for board in step.obs["board"][:, 0]:
        (model := SnakeModel(4, 4, "solid", 100)).read_food(board)
        yield model


def compute_optimal_q(model, action, steps):
    """Expectimax, over where the food may fall."""
    model = copy.deepcopy(model)
    event = model.step(action)
    if event == "crash" or steps == 1:
        return PAY[event]
    free = [cell for cell in itertools.product(range(4), repeat=2) if cell not in model.body]
    values = []
    for food in free if event == "food" else [model.food]:
        model.food = food
        values.append(max(compute_optimal_q(model, then, steps - 1) for then in range(4)))
    return PAY[event] + GAMMA * np.mean(values)


def test_search_finds_optimal_q_values_in_small_stochastic_env():
    env, step = create_snake_env(16)
    exact = np.array(
        [
            [compute_optimal_q(model, a, 3) for a in range(4)]
            for model in build_reference_models(step)
        ]
    )
    assert (exact.max(axis=1) > 1.1).any(), "some depend on food that has not yet fallen"
    settings = {"depth": 3, "rollout": 0, "exploration": 0.7, "temperature": 0.01, "lanes": 16}
    roots = run_search(env, simulations=60_000, **settings)
    chosen = np.arange(16), roots.most_visited()
    assert roots.returns[chosen] == pytest.approx(exact.max(axis=1), abs=0.04)
    assert exact[chosen] == pytest.approx(exact.max(axis=1), abs=1e-6)


def test_leaf_value_is_rollout_return_plus_bootstrap():
    env, _ = create_snake_env(1, width=40, height=40)  # its food is not straight ahead
    policy = build_constant_policy(env.spec, value=5, logits=(0, 50, 0, 0))
    settings = {"simulations": 1, "depth": 1, "scale": 100, "policy": policy}
    for steps in (0, 3):
        moves = -sum(GAMMA**step for step in range(steps + 1))
        with_value = run_search(env, rollout=steps, **settings).returns[0, RIGHT]
        assert with_value == pytest.approx(moves + 5 * GAMMA ** (steps + 1), abs=1e-5)
        assert run_search(env, rollout=steps, value=False, **settings).returns[0, RIGHT] == (
            pytest.approx(moves)
        )


def test_truncation_bootstraps_and_termination_does_not():
    settings = {"simulations": 1, "depth": 1, "rollout": 9}
    env, _ = create_snake_env(1, width=40, height=40, max_steps=2, move_reward=0)
    policy = build_constant_policy(env.spec, value=5, logits=(0, 50, 0, 0))
    assert run_search(env, policy, **settings).returns[0, RIGHT] == pytest.approx(5 * GAMMA**2)
    env, _ = create_snake_env(1, move_reward=0, food_reward=0)
    policy = build_constant_policy(env.spec, value=5, logits=(0, 50, 0, 0))
    assert run_search(env, policy, **settings).returns[0, RIGHT] == pytest.approx(-GAMMA)
    costly = Search(env.spec, policy, SearchSettings(**settings), gamma=GAMMA, failure_cost=2)
    assert costly(env.snapshot(), 0).returns[0, RIGHT] == pytest.approx(-3 * GAMMA)


def test_search_neither_reads_env_rng_nor_modifies_env():
    env, _ = create_snake_env(32)
    before, roots = env.snapshot(), run_search(env, simulations=100)
    assert env.snapshot() == before
    env.restore(before, seed=99)
    assert env.snapshot() != before
    assert np.array_equal(run_search(env, simulations=100), roots)
    assert not np.array_equal(run_search(env, simulations=100, seed=1), roots)


def test_visits_sum_to_simulation_count_for_any_batching():
    env, _ = create_snake_env(11)
    whole = run_search(env, simulations=30, lanes=4)
    assert (whole.visits.sum(axis=1) == 30).all()
    assert np.array_equal(run_search(env, simulations=30, lanes=4, batch=12), whole)


def test_result_does_not_depend_on_threads_or_earlier_searches():
    env, _ = create_snake_env(11)
    policy, settings = build_constant_policy(env.spec), SearchSettings(simulations=30)
    search = Search(env.spec, policy, settings, gamma=GAMMA, thread_count=3)
    search(create_snake_env(2, seed=1)[0].snapshot(), 1)
    assert np.array_equal(search(env.snapshot(), 0), run_search(env, simulations=30))


def test_softmax_selection_follows_prior():
    env, _ = create_snake_env(50, width=40, height=40, move_reward=0, food_reward=0)
    chances = np.array([0.1, 0.2, 0.3, 0.4])
    policy = build_constant_policy(env.spec, logits=np.log(chances))
    settings = {"simulations": 200, "depth": 1, "rollout": 0, "exploration": 0}
    for weight, expected in ((1, chances), (0, [0.25] * 4)):
        visits = run_search(env, policy, prior_weight=weight, **settings).visits
        assert visits.mean(axis=0) / 200 == pytest.approx(expected, abs=0.02)


def test_high_exploration_visits_actions_uniformly():
    env, _ = create_snake_env(8)
    roots = run_search(env, simulations=12, depth=1, exploration=1000, prior_weight=0)
    assert (roots.visits == 3).all()


def test_most_visited_breaks_ties_by_return():
    roots = RootStatistics(np.array([[2, 2, 1, 0]]), np.array([[-2.0, -1, 5, 0]]))
    assert roots.most_visited().tolist() == [1]


def test_memory_limit_is_checked_before_allocation(monkeypatch):
    env, _ = create_snake_env(1)
    monkeypatch.setattr(_native.BatchedMcts, "__init__", None)
    with pytest.raises(LimitError, match=r"128 trees of 10,000,000 .* search.memory_mb is 1,024"):
        run_search(env, simulations=10**7)


def test_unsupported_search_is_rejected():
    team = simyard.make("battle/3m")
    with pytest.raises(OptionError, match=r"one agent with one action head; battle/3m .* 3 with 1"):
        run_search(team, parse_policy({"kind": "mlp"}).build(team.spec))
    env, _ = create_snake_env(1)
    with pytest.raises(OptionError, match="without memory"):
        run_search(env, parse_policy({"kind": "mlp", "memory": 4}).build(env.spec))
    with pytest.raises(TrainingError, match="not finite"):
        run_search(env, build_constant_policy(env.spec, value=np.nan, logits=[np.nan] * 4))
    search = Search(env.spec, build_constant_policy(env.spec), SearchSettings(), gamma=1)
    with pytest.raises(SnapshotError, match="5 x 4"):
        search(create_snake_env(1, width=5)[0].snapshot(), 0)
