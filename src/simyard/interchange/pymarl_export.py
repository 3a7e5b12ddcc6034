"""Exports a Q-network as the agent.th that PyMARL's RNNAgent loads."""

import io

import torch

from simyard.actors.pymarl import OBS_KEY
from simyard.errors import OptionError
from simyard.policies.base import Policy
from simyard.policies.q_network import QNetwork

GRU_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
AGENT_FILE_NAME, OPTIMIZER_FILE_NAME = "agent.th", "opt.th"
# Loading replaces these, so they cover PyMARL's RMSprop and EPyMARL's Adam.
OPTIMIZER_SETTINGS: dict[str, object] = {
    "lr": 5e-4,
    "eps": 1e-5,
    "weight_decay": 0,
    "alpha": 0.99,
    "betas": (0.9, 0.999),
}


def export_pymarl_agent(policy: Policy, kind: str) -> bytes:
    """Return the state dict of `policy`, with PyMARL's layer names, as `torch.save` writes it.

    Raises OptionError unless the policy, whose registered name is `kind`, has PyMARL's network.
    """
    if not isinstance(policy, QNetwork):
        raise OptionError(
            f"a .th file holds PyMARL's network, the policy q_network of recipes such as"
            f" qmix-pymarl, but this policy is {kind}; export it as .onnx"
        )
    if policy.obs_keys != (OBS_KEY,):
        raise OptionError(
            f"PyMARL's network reads only the observation {OBS_KEY!r}, but this policy reads"
            f" {list(policy.obs_keys)}; export it as .onnx"
        )
    gru = policy.rnn.gru.gru
    weights = policy.input_layer.state_dict(prefix="fc1.")
    weights |= {f"rnn.{name}": gru.get_parameter(f"{name}_l0").detach() for name in GRU_PARAMETERS}
    weights |= policy.output_layer.state_dict(prefix="fc2.")
    return _serialize(weights)


def export_empty_optimizer(policy: Policy) -> bytes:
    """Return the opt.th that PyMARL requires beside agent.th, for a learner without a mixer."""
    group = OPTIMIZER_SETTINGS | {"params": [index for index, _ in enumerate(policy.parameters())]}
    return _serialize({"state": {}, "param_groups": [group]})


def _serialize(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()
