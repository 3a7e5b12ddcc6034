"""PyMARL's agent network, shared by all agents: a linear layer, a ReLU, a GRU and Q-values."""

import math
from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.nn.cpu_matmul import Linear, apply_linear
from simyard.nn.distributions import MaskedCategorical
from simyard.nn.linear import Float32Linear
from simyard.nn.packing import PackedBatch, pack_members
from simyard.policies.base import (
    POLICIES,
    ActionEvaluation,
    ActionSample,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
    evaluate_output,
)
from simyard.policies.encoder import concatenate_features, select_agent_observations
from simyard.policies.layers import GRU_STATE, AgentGru
from simyard.specs import EnvSpec

LAST_ACTION_STATE = "last_action"  # the hidden state: the last action's index plus 1, or 0 for none


@POLICIES.register("q_network")
class QNetworkSettings(PolicySettings):
    """The settings of `QNetwork`."""

    width: int = Field(64, ge=1, le=8192)
    """The number of units in the input layer and in the GRU."""
    obs_keys: list[str] | None = None
    """The observations that the network reads. The default is all per-agent observations."""
    last_action: bool = True
    """Whether the input includes the agent's last action, one-hot."""
    agent_index: bool = True
    """Whether the input includes the agent's index, one-hot."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError unless the env has one discrete action head."""
        require_single_discrete_head(spec, f"policy {self.kind}")
        return QNetwork(spec, self)


class QNetwork(Policy):
    """A recurrent Q-network. Its logits are the Q-values, and its value is the best legal one.

    The columns of `input_layer` are the observations, the last action and the agent's index.
    """

    def __init__(self, spec: EnvSpec, settings: QNetworkSettings) -> None:
        super().__init__(spec)
        self.settings = settings
        self.obs_keys = select_agent_observations(spec, settings.obs_keys)
        ((self._head, self._action_count),) = spec.heads.items()
        self.hidden_sizes = {GRU_STATE: settings.width, LAST_ACTION_STATE: 1}
        input_size = sum(math.prod(spec.obs[name].shape[1:]) for name in self.obs_keys)
        input_size += settings.last_action * self._action_count + settings.agent_index * spec.agents
        # PyMARL keeps torch's default initialization.
        self.input_layer = Linear(input_size, settings.width)
        self.rnn = AgentGru(settings.width, settings.width, has_relu_inputs=True)
        self.output_layer = Float32Linear(settings.width, self._action_count)

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute one step's Q-values. The returned hidden state assumes the greedy actions."""
        if inputs.alive.shape[0] != 1:
            raise ValueError("a q_network reads its last actions, so use forward_with_actions")
        output = self._compute_output(inputs, hidden_state, hidden_state[LAST_ACTION_STATE][None])
        actions = {self._head: output.distributions[self._head].mode()}
        return output._replace(hidden_state=self.record_actions(output.hidden_state, actions))

    def forward_with_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> PolicyOutput:
        """Compute the Q-values of consecutive steps, at which the agents took `actions`."""
        last_actions = torch.cat(
            [hidden_state[LAST_ACTION_STATE][None], actions[self._head][:-1, ..., None] + 1.0]
        )
        output = self._compute_output(inputs, hidden_state, last_actions)
        return output._replace(hidden_state=self.record_actions(output.hidden_state, actions))

    def record_actions(
        self, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> HiddenState:
        """Return `hidden_state` with the last step of `actions` as the agents' last actions."""
        return hidden_state | {LAST_ACTION_STATE: actions[self._head][-1, ..., None] + 1.0}

    def act(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor | None
    ) -> ActionSample:
        """Select one step's actions, and record them in the hidden state."""
        sample = super().act(inputs, hidden_state, noise)
        if noise is None:
            return sample
        return sample._replace(
            hidden_state=self.record_actions(sample.hidden_state, sample.actions)
        )

    def evaluate_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> ActionEvaluation:
        """Evaluate `actions` under the softmax of the Q-values."""
        return evaluate_output(self.forward_with_actions(inputs, hidden_state, actions), actions)

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output layer."""
        return list(self.output_layer.parameters())

    def _compute_output(
        self, inputs: PolicyInput, hidden_state: HiddenState, last_actions: Tensor
    ) -> PolicyOutput:
        """`last_actions` is shaped [time, envs, agents, 1], and coded as in the hidden state."""
        packed_agents = pack_members(inputs.alive)
        last_actions = last_actions * ~inputs.episode_start[..., None, None]
        rows = self._build_rows(inputs, packed_agents, last_actions)
        hidden = apply_linear(rows, self.input_layer.weight, self.input_layer.bias, 0)
        hidden, hidden_state = self.rnn(hidden, packed_agents, inputs.episode_start, hidden_state)
        q_values = packed_agents.unpack_rows(self.output_layer(hidden))
        mask = inputs.masks[self._head]
        value = q_values.where(mask, torch.finfo(q_values.dtype).min).amax(-1) * inputs.alive
        return PolicyOutput({self._head: MaskedCategorical(q_values, mask)}, value, hidden_state)

    def _build_rows(
        self, inputs: PolicyInput, packed_agents: PackedBatch, last_actions: Tensor
    ) -> Tensor:
        device = last_actions.device
        parts = [
            packed_agents.pack_rows(inputs.features[name].reshape(*packed_agents.shape, -1))
            for name in self.obs_keys
        ]
        if self.settings.last_action:
            codes = torch.arange(1, self._action_count + 1, device=device)
            parts.append(packed_agents.pack_rows(last_actions) == codes)
        if self.settings.agent_index:
            indices = torch.arange(self.agent_count, device=device)
            parts.append(packed_agents.member_indices[:, None] == indices)
        return concatenate_features(parts)


def require_single_discrete_head(spec: EnvSpec, caller_name: str) -> None:
    """Raise OptionError, naming `caller_name`, unless each agent makes one discrete choice."""
    if len(spec.heads) != 1 or spec.controls:
        raise OptionError(
            f"{caller_name} needs one discrete action head, but {spec.env_id} with these options"
            f" has {len(spec.heads)} discrete and {len(spec.controls)} continuous"
        )
