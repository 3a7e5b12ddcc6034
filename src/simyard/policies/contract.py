"""Checks a user's policy against the `Policy` contract, before anything depends on its outputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from simyard.envs import make
from simyard.errors import PluginError, format_unknown_name
from simyard.nn.distributions import DiagonalGaussian, Distribution, MaskedCategorical
from simyard.policies.actor import build_policy_input
from simyard.policies.base import POLICIES, Policy, PolicyInput, PolicyOutput
from simyard.specs import EnvSpec, Step

# These differ from each other and from 1, so that swapped or broadcast axes are detected.
PROBE_STEP_COUNT, PROBE_ENV_COUNT = 2, 3


def check_plugin_policy(
    policy: Policy, kind: str, spec: EnvSpec, address: str | None = None
) -> None:
    """Run `policy` on a first step of its env, and raise PluginError if it breaks the contract."""
    with make(spec.env_id, num_envs=PROBE_ENV_COUNT, address=address, **spec.options) as env:
        step = env.reset()
    for violation in _iter_violations(policy, spec, step):
        plugin = POLICIES.get_plugin(kind)
        raise PluginError(f"the policy {kind!r} of the plug-in {plugin}: {violation}")


def _iter_violations(policy: Policy, spec: EnvSpec, step: Step) -> Iterator[str]:
    """Yield violations. Each check assumes that the earlier ones passed."""
    if not isinstance(policy, Policy):
        yield f"build must return a simyard.policies.Policy, not {type(policy).__name__}"
    if not list(policy.parameters()):
        yield "it has no parameters"
    if isinstance(policy.obs_keys, str):
        yield f"obs_keys must be a tuple of names, not the string {policy.obs_keys!r}"
    for name in policy.obs_keys:
        if name not in spec.obs:
            yield f"obs_keys: {format_unknown_name('observation', name, spec.obs)}"

    inputs = build_policy_input(policy, step.obs, spec.get_masks(step), step.alive)
    inputs = inputs.map(lambda tensor: torch.cat([tensor] * PROBE_STEP_COUNT))
    initial_state = policy.create_hidden_state(len(step.alive))
    with torch.no_grad():
        output = policy.forward(inputs, initial_state)
    if not isinstance(output, PolicyOutput):
        yield f"forward must return a PolicyOutput, not {type(output).__name__}"
    yield from _check_tensor("the value", output.value, inputs.alive.shape)
    yield from _check_distributions(output, spec, inputs)
    if not isinstance(output.hidden_state, dict) or set(output.hidden_state) != set(initial_state):
        yield f"the hidden state must be a dict with the keys {list(initial_state)} of hidden_sizes"
    for name, tensor in initial_state.items():
        yield from _check_tensor(f"hidden state {name!r}", output.hidden_state[name], tensor.shape)


def _check_distributions(output: PolicyOutput, spec: EnvSpec, inputs: PolicyInput) -> Iterator[str]:
    distributions, batch_shape = output.distributions, inputs.alive.shape
    if not isinstance(distributions, dict) or set(distributions) != set(spec.action_names):
        yield f"the distributions must be a dict with the keys {list(spec.action_names)}"
    controls = {control.name: control for control in spec.controls}
    for head, distribution in distributions.items():
        if not isinstance(distribution, Distribution):
            yield (
                f"head {head!r} must have a simyard.nn.distributions.Distribution,"
                f" not {type(distribution).__name__}"
            )
        if head in spec.heads:
            if isinstance(distribution, DiagonalGaussian):
                yield f"head {head!r} is discrete, so it cannot have a DiagonalGaussian"
            if isinstance(distribution, MaskedCategorical):
                mask = inputs.masks[head]
                yield from _check_tensor(f"the logits of {head!r}", distribution.logits, mask.shape)
        else:
            shape = (*batch_shape, *controls[head].shape[1:])
            yield from _check_tensor(f"the mode of {head!r}", distribution.mode(), shape)
        log_prob = distribution.log_prob(distribution.mode())
        yield from _check_tensor(f"the log-probability of {head!r}", log_prob, batch_shape)


def _check_tensor(label: str, tensor: object, shape: tuple[int, ...]) -> Iterator[str]:
    if not isinstance(tensor, Tensor):
        yield f"{label} must be a tensor, not {type(tensor).__name__}"
    elif tensor.shape != shape:
        yield f"{label} must have the shape {list(shape)}, not {list(tensor.shape)}"
    elif tensor.dtype != torch.float32:
        yield f"{label} must be float32, not {tensor.dtype}"
    elif tensor.isnan().any() or tensor.isposinf().any():  # a logit may be minus infinity
        yield f"{label} must be finite, but has NaN or infinity"
