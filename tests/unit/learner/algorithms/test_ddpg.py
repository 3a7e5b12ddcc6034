"""The paper's BiCNet with DDPG: action decoding, exploration noise, targets and losses."""

import math
from contextlib import ExitStack

import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard.policies import PolicyInput, parse_policy
from simyard.policies.actor import build_policy_input
from simyard.policies.base import draw_noise, select_actions
from simyard.policies.layers import build_categoricals
from simyard_learner.config import run_config
from simyard_learner.config.recipe import Recipe, apply_overrides
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.training.trainer import Trainer

STOP, NORTH, SOUTH, EAST, WEST = range(1, 6)


def make_action_decoder(allies, enemies):
    def to_unit_groups(units):
        return [{"unit": unit, "at": [x, y]} for unit, x, y in units]

    map_config = {"limit": 9, "allies": to_unit_groups(allies), "enemies": to_unit_groups(enemies)}
    env = simyard.make("battle/custom", map=map_config, obs_units=True)
    step = env.reset()
    policy = parse_policy({"kind": "bicnet_paper"}).build(env.spec)
    inputs = build_policy_input(policy, step.obs, {"action": step.mask}, step.alive)

    def decode_action(attack, degrees, distance, agent=0):
        """Return the move action, or the position of the targeted unit."""
        raw = torch.tensor([attack, degrees / 180, distance / 3 - 1]).expand(1, 1, len(allies), 3)
        scores = policy.compute_action_scores(inputs, raw)
        action = select_actions(build_categoricals(scores, inputs.masks))["action"][0, 0, agent]
        first_target_index = 0 if allies[agent][0] == "medivac" else len(allies)
        if action < 6:
            return int(action)
        return step.obs["units"][0, first_target_index + action - 6, 1:3].tolist()

    return decode_action


def test_continuous_action_decodes_to_move_or_nearest_legal_enemy():
    enemies = [("marine", 12, 10), ("marine", 15, 10), ("marine", 10, 14), ("marine", 3, 10)]
    decode_action = make_action_decoder([("marine", 10, 10)], enemies)
    assert [decode_action(-1, angle, 3) for angle in (10, 80, -170, -100)] == [
        EAST,
        NORTH,
        WEST,
        SOUTH,
    ]
    assert [decode_action(1, 0, 1), decode_action(1, 0, 4), decode_action(1, 70, 5)] == [
        [12, 10],
        [15, 10],
        [10, 14],
    ]
    assert decode_action(1, 180, 6) == [10, 14]  # the western enemy is out of range
    assert make_action_decoder([("marine", 10, 10)], [("marine", 30, 10)])(1, 90, 3) == NORTH


def test_healer_targets_allies():
    decode_action = make_action_decoder(
        [("marine", 8, 10), ("marine", 13, 10), ("medivac", 10, 10)], [("marine", 9, 9)]
    )
    assert [decode_action(1, angle, 3, agent=2) for angle in (180, 0)] == [[8, 10], [13, 10]]


def test_noise_is_ornstein_uhlenbeck_and_disabled_when_greedy():
    env = simyard.make("battle/5m", num_envs=400)
    step = env.reset()
    policy = parse_policy({"kind": "bicnet_paper", "width": 4}).build(env.spec)
    inputs = build_policy_input(policy, step.obs, {"action": step.mask}, step.alive)
    hidden_state, generator = policy.create_hidden_state(400), torch.Generator().manual_seed(0)
    with torch.no_grad():
        assert_close(
            policy.act(inputs, hidden_state, None).actions["continuous_actions"],
            policy.compute_raw_actions(inputs).tanh(),
        )
        for _ in range(20):
            previous_state = hidden_state
            noise = draw_noise(policy, inputs, generator)
            hidden_state = policy.act(inputs, hidden_state, noise).hidden_state
        restarted = PolicyInput(inputs.features, inputs.masks, inputs.alive, ~inputs.episode_start)
        noise = draw_noise(policy, inputs, generator)
        (first,) = policy.act(restarted, hidden_state, noise).hidden_state.values()
    (previous,), (current,) = previous_state.values(), hidden_state.values()
    assert first.std() == pytest.approx(0.2, rel=0.05)
    assert current.std() == pytest.approx(0.2 / math.sqrt(1 - 0.85**2), rel=0.05)
    assert (current * previous).mean() / previous.var() == pytest.approx(0.85, abs=0.03)


@pytest.fixture
def trainer():
    overrides = {"num_envs": 4, "rollout_steps": 1, "threads": 1, "device": "cpu"}
    overrides |= {"env_options": {"max_steps": 2}, "policy": {"width": 8, "message_width": 4}}
    overrides["execution"] = {"compile": False}
    overrides["ddpg"] = {"minibatch": 8, "gamma": 0.9, "reward_scale": 2, "saturation_weight": 0}
    overrides["ddpg"] |= {"buffer": 64, "gradient_steps": 1, "tau": 0.25}
    recipe = Recipe.parse(
        apply_overrides(run_config.load_builtin_recipe("bicnet-paper").values, overrides), "test"
    )
    with ExitStack() as stack:
        trainer = Trainer(recipe, None, stack)
        trainer.run_update()
        yield trainer


def test_truncated_step_bootstraps_from_final_state(trainer):
    ddpg = trainer._algorithm
    rollout, _ = trainer._collector.collect_rollout(torch.Generator())
    assert rollout.truncated.all()
    rollout.reward.fill_(0.5)
    ddpg.update(rollout, None)
    trainer.run_update()

    def sum_observations(inputs, raw_actions=None):
        return inputs.features["agent"].sum(-1)

    ddpg.target_policy.compute_q_values = sum_observations
    columns = ddpg.replay_buffer.columns
    assert columns["valid"][:5].all(1).tolist() == [True, True, False, True, False]
    steps, next_steps = ({name: columns[name][[row]] for name in columns} for row in (1, 2))
    expected = 2 * 0.5 + 0.9 * sum_observations(rollout.truncations.inputs)
    assert_close(ddpg.compute_targets(steps, next_steps), expected)


def test_loss_gradients_match_td_error_and_mean_q(trainer):
    ddpg, policy = trainer._algorithm, trainer.policy
    columns = ddpg.replay_buffer.columns
    columns["reward"][0] = 0.5
    ddpg.target_policy.compute_q_values = lambda inputs, raw: torch.full(inputs.alive.shape, 10.0)
    steps = Minibatch(torch.tensor([[0]])).gather(columns)
    inputs = ddpg._build_inputs(steps)
    actor, critic = (list(network.parameters()) for network in policy.children())
    loss, _ = ddpg.compute_loss(columns, Minibatch(torch.tensor([[0, 4]])), torch.tensor(5))

    stored_actions = steps["continuous_actions"]
    critic_loss = (policy.compute_q_values(inputs, stored_actions) - (1 + 0.9 * 10)).square().mean()
    mean_q = policy.compute_q_values(inputs, policy.compute_raw_actions(inputs).tanh()).mean()
    expected = torch.autograd.grad(-mean_q, actor) + torch.autograd.grad(critic_loss, critic)
    assert_close(torch.autograd.grad(loss, actor + critic), expected, atol=1e-8, rtol=1e-3)

    raw = torch.zeros(1, 1, 5, 3, requires_grad=True)
    assert torch.autograd.grad(policy.compute_q_values(inputs, raw)[..., 0].sum(), raw)[0].all()


def test_target_network_is_polyak_averaged(trainer):
    ddpg = trainer._algorithm
    previous_bias = ddpg.target_policy.actor.head.bias.clone()
    trainer.run_update()
    assert_close(
        ddpg.target_policy.actor.head.bias,
        0.75 * previous_bias + 0.25 * trainer.policy.actor.head.bias,
    )
