"""Evaluates a policy on the states that a search has written to host arrays."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from simyard.policies import Policy, PolicyInput
from simyard.policies.actor import build_policy_input
from simyard.policies.actor_critic import LazyPolicyOutput
from simyard.specs import Array

LOGITS, VALUES = "logits", "values"  # shaped [rows, actions] and [rows]


class States(NamedTuple):
    """The observations and action masks of a single-agent env, with one row for each state."""

    obs: Mapping[str, Array]
    masks: Mapping[str, Array]

    def select_rows(self, rows: Array | slice) -> "States":
        """Return the states at the indices `rows`."""
        return States(*({name: table[name][rows] for name in table} for table in self))


class PolicyEvaluator:
    """Runs a stateless single-agent policy eagerly. A subclass may run it in another way."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._device = next(policy.parameters()).device
        self._states = States({}, {})
        self._shared_inputs: PolicyInput | None = None

    def bind_states(self, states: States) -> None:
        """Select the arrays that `evaluate_states` reads. Their content may change in between."""
        self._states, self._shared_inputs = states, None
        if not self.policy.preprocess_obs(states.select_rows(slice(1)).obs):
            # Without preprocessed features, the tensors share their memory with the arrays.
            self._shared_inputs = build_state_input(self.policy, states)

    def evaluate_states(self, output_names: tuple[str, ...]) -> dict[str, Array]:
        """Return the named outputs, LOGITS or VALUES. The next call may overwrite them.

        The caller disables gradients, because doing so costs as much as a small layer.
        """
        inputs = self._read_inputs()
        if self._device.type != "cpu":
            inputs = inputs.map(lambda tensor: tensor.to(self._device))
        outputs = self.compute_outputs(inputs, output_names)
        return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}

    def compute_outputs(
        self, inputs: PolicyInput, output_names: tuple[str, ...]
    ) -> dict[str, Tensor]:
        """Compute the named outputs, running only the networks that they need."""
        output = LazyPolicyOutput(self.policy, inputs)
        return {name: output.logits if name == LOGITS else output.value for name in output_names}

    def _read_inputs(self) -> PolicyInput:
        """Return the CPU input for the current content of the bound arrays."""
        return self._shared_inputs or build_state_input(self.policy, self._states)


def build_state_input(policy: Policy, states: States) -> PolicyInput:
    """Build the CPU input of `policy`, shaped [1, rows, ...]."""
    (mask,) = states.masks.values()
    return build_policy_input(policy, states.obs, states.masks, np.ones((len(mask), 1), np.bool_))
