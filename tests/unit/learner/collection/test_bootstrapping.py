"""A truncated episode is bootstrapped from that episode's final step."""

import numpy as np
import torch

import simyard
from simyard.policies import parse_policy
from simyard_learner.algorithms.advantages import TransitionBuilder
from tests.support.algorithms import collect_rollout

STEP_LIMIT, ENV_COUNT = 16, 64


def test_truncation_value_uses_final_mask_and_alive():
    env = simyard.make("battle/3m", num_envs=ENV_COUNT, max_steps=STEP_LIMIT)
    torch.manual_seed(0)
    policy = parse_policy({"kind": "mlp", "depth": 1, "width": 8, "memory": 0}).build(env.spec)
    (head,), original_forward = env.spec.heads, policy.forward

    def count_legal_actions(inputs, hidden_state):
        value = inputs.masks[head].sum(-1) + 100.0 * inputs.alive.sum(-1, keepdim=True)
        return original_forward(inputs, hidden_state)._replace(value=value)

    policy.forward = count_legal_actions
    rollout = collect_rollout([env], policy, STEP_LIMIT)
    next_values = TransitionBuilder(policy, True).build_transitions(rollout).next_values

    untruncated_env = simyard.make("battle/3m", num_envs=ENV_COUNT, max_steps=STEP_LIMIT + 1)
    untruncated_env.reset()
    truncated = rollout.truncated[-1].numpy()
    for actions in rollout.actions[head].numpy():
        step = untruncated_env.step(actions, paused=~truncated)
    expected = step.mask.sum(-1) + 100 * step.alive.sum(-1, keepdims=True)
    survivors = step.alive & truncated[:, None]
    assert (rollout.inputs.alive[-1].numpy() & ~step.alive)[truncated].any()
    np.testing.assert_equal(next_values[-1].numpy()[survivors], expected[survivors])
