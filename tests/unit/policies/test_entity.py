"""The entity policy's symmetries."""

import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard.errors import OptionError
from simyard.policies import parse_policy
from simyard.policies.actor import build_policy_input
from simyard.simulators.battle.scenario import FIRST_TARGET, Scenario


def build_policy(spec, **settings):
    torch.manual_seed(0)
    policy = parse_policy({"kind": "entity", "width": 16, **settings}).build(spec)
    for parameter in policy.parameters():
        parameter.detach().normal_(std=0.3)
    return policy


def compute_logits(policy, spec, obs, step):
    inputs = build_policy_input(policy, {"agent": obs}, spec.get_masks(step), step.alive)
    return policy.forward(inputs, {}).distributions["action"].logits[0].detach()


def play_until_contact(env_id):
    env = simyard.make(env_id, num_envs=4)
    step = env.reset()
    while step.mask[..., FIRST_TARGET:].sum() < 3 * step.alive.sum():
        step = env.step(step.mask[..., 4] * 3 + step.alive)  # east, stop, or no action
    return env.spec, step


def test_permuting_enemies_permutes_attack_logits():
    spec, step = play_until_contact("battle/3s5z")
    scenario, policy = Scenario.from_spec(spec), build_policy(spec)
    obs, order = step.obs["agent"].copy(), [3, 0, 1, 2, 7, 6, 5, 4]
    expected = compute_logits(policy, spec, obs, step)
    columns = slice(scenario.move_width, scenario.move_width + 8 * scenario.enemy_width)
    obs[..., columns] = obs[..., columns].reshape(4, 8, 8, -1)[:, :, order].reshape(4, 8, -1)
    logits = compute_logits(policy, spec, obs, step)
    assert not torch.allclose(logits, expected, atol=1e-3)
    assert_close(logits, expected[..., [*range(FIRST_TARGET), *(FIRST_TARGET + i for i in order)]])


def test_permuting_allies_permutes_only_heal_logits():
    spec, step = play_until_contact("battle/MMM")
    scenario, policy = Scenario.from_spec(spec), build_policy(spec)
    obs, order = step.obs["agent"].copy(), [8, 0, 1, 2, 3, 4, 5, 6, 7]
    expected = compute_logits(policy, spec, obs, step)
    start = scenario.move_width + 10 * scenario.enemy_width
    columns = slice(start, start + 9 * scenario.ally_width)
    obs[..., columns] = obs[..., columns].reshape(4, 10, 9, -1)[:, :, order].reshape(4, 10, -1)
    logits = compute_logits(policy, spec, obs, step)
    assert_close(logits[:, :9], expected[:, :9])
    heal_logits, expected_heal_logits = logits[:, 9, FIRST_TARGET:], expected[:, 9, FIRST_TARGET:]
    assert expected_heal_logits.std(1).min() > 0.01  # The last agent is the medivac.
    assert_close(heal_logits[:, :9], expected_heal_logits[:, order])


def test_teammate_observation_changes_team_value_and_no_logit():
    spec, step = play_until_contact("battle/3s5z")
    policy, obs = build_policy(spec, team_critic=True), step.obs["agent"].copy()
    outputs = []
    for scale in (1, 0.5):
        obs[0, 1] *= scale  # the observation of agent 1 in env 0
        inputs = build_policy_input(policy, {"agent": obs}, spec.get_masks(step), step.alive)
        outputs.append(policy.forward(inputs, {}))
    before, after = outputs
    assert not torch.allclose(before.value[0, 0, 0], after.value[0, 0, 0], atol=1e-4)
    assert_close(before.value[0, 1:], after.value[0, 1:])
    assert_close(*(output.distributions["action"].logits[0, :, 0] for output in outputs))


def test_weights_serve_another_team_size():
    small_spec, large_spec = (simyard.make(f"battle/{name}").spec for name in ("3m", "27m_vs_30m"))
    shapes = [
        {
            name: tensor.shape
            for name, tensor in build_policy(spec, team_critic=True).state_dict().items()
        }
        for spec in (small_spec, large_spec)
    ]
    assert shapes[0] == shapes[1]


def test_other_env_is_option_error():
    with pytest.raises(OptionError, match="snake"):
        build_policy(simyard.make("snake").spec)
