"""The MAPPO paper's death masking and decentralized actor."""

import pytest
import torch

import simyard
from simyard.errors import OptionError
from simyard.policies import parse_policy
from simyard.policies.actor import build_policy_input


def build_policy_and_inputs(**options):
    """Return a policy for 3m, and the inputs of the first step at which an agent is dead."""
    env = simyard.make("battle/3m", num_envs=4, obs_agent_state=True, **options)
    step = env.reset()
    while step.alive.all():
        step = env.step(env.sample_actions())
    policy = parse_policy({"kind": "mappo_paper", "width": 8}).build(env.spec)
    return policy, build_policy_input(policy, step.obs, env.spec.get_masks(step), step.alive)


def test_dead_agent_value_is_that_of_its_id_alone():
    policy, inputs = build_policy_and_inputs()
    values = policy(inputs, policy.create_hidden_state(4)).value
    inputs.features["agent_state"].zero_()[..., -3:] = torch.eye(3)
    id_values = policy(inputs, policy.create_hidden_state(4)).value
    assert id_values.all()
    assert torch.equal(values == id_values, ~inputs.alive)


@pytest.mark.parametrize("has_time_step", [False, True])
def test_actor_reads_only_own_last_action_from_state(has_time_step):
    policy, inputs = build_policy_and_inputs(state_timestep_number=has_time_step)
    state = inputs.features["state"].requires_grad_()
    output = policy(inputs, policy.create_hidden_state(4))
    output.distributions["action"].logits[:, :, 1].sum().backward()
    # The state has 21 unit features, and then 9 columns for each agent's last action.
    assert state.grad.any(1)[0].nonzero().flatten().tolist() == list(range(30, 39))


def test_other_env_is_rejected():
    with pytest.raises(OptionError, match=r"needs a battle.*snake"):
        parse_policy({"kind": "mappo_paper"}).build(simyard.make("snake").spec)
