"""The Q-network, against the layers that PyMARL's agent uses."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import simyard
from simyard.errors import OptionError
from simyard.policies import parse_policy
from tests.support.algorithms import collect_rollout


def test_q_values_match_gru_cell_on_one_hot_inputs():
    env = simyard.make("battle/3m", num_envs=2, max_steps=4)
    policy = parse_policy({"kind": "q_network", "width": 8}).build(env.spec)
    rollout = collect_rollout([env], policy, rollout_steps=6)
    output = policy.forward_with_actions(
        rollout.inputs, policy.create_hidden_state(2), rollout.actions
    )

    cell = nn.GRUCell(8, 8)
    cell.load_state_dict(
        {name[:-3]: weight for name, weight in policy.rnn.gru.gru.named_parameters()}
    )
    for step in range(6):
        if step in (0, 4):
            state, last_actions = torch.zeros(6, 8), torch.zeros(6, 9)
        obs = rollout.inputs.features["agent"][step].flatten(0, 1)
        rows = torch.cat([obs, last_actions, torch.eye(3).repeat(2, 1)], dim=1)
        state = cell(policy.input_layer(rows).relu(), state)
        expected = policy.output_layer(state).view(2, 3, 9)
        assert_close(output.distributions["action"].logits[step], expected)
        last_actions = torch.eye(9)[rollout.actions["action"][step].flatten()]
    log_probs = output.distributions["action"].log_prob(rollout.actions["action"])
    assert_close(log_probs, rollout.extras["log_prob"])  # which were computed one step at a time


def test_env_with_several_heads_is_option_error():
    with pytest.raises(OptionError, match="one discrete action head"):
        parse_policy({"kind": "q_network"}).build(simyard.make("moba/5v5").spec)
