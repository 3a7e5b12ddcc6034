"""The action heads and the recurrent layer that several policies share."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from simyard.nn.distributions import Distribution, MaskedCategorical
from simyard.nn.linear import LOGITS_GAIN, make_output_linear
from simyard.nn.packing import PackedBatch
from simyard.nn.rnn import PackedGru
from simyard.policies.base import HiddenState

GRU_STATE = "gru"  # the key of an `AgentGru`'s state in a policy's hidden state
CRITIC_GRU_STATE = "critic_gru"  # the key for a separate critic's GRU


class Heads(nn.Module):
    """One linear layer that outputs the logits of every action head and the value."""

    def __init__(self, width: int, choices: dict[str, int]) -> None:
        super().__init__()
        self.choices = choices
        self.layer = make_output_linear(width, sum(choices.values()) + 1, gain=1)
        with torch.no_grad():
            self.layer.weight[:-1] *= LOGITS_GAIN

    def forward(
        self, hidden: Tensor, packed_agents: PackedBatch | None = None
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the logits by head and the value.

        `hidden` is shaped [time, envs, agents, n], or [rows, n] if `packed_agents` is given.
        """
        outputs = self.layer(hidden)
        if packed_agents:
            outputs = packed_agents.unpack_rows(outputs)
        return split_head_outputs(outputs, self.choices)


def split_head_outputs(
    outputs: Tensor, choices: dict[str, int]
) -> tuple[dict[str, Tensor], Tensor]:
    """Split the output of `Heads.layer` into the logits by head and the value."""
    *logits, value = torch.split(outputs, [*choices.values(), 1], dim=-1)
    return dict(zip(choices, logits, strict=True)), value.squeeze(-1)


def build_categoricals(
    logits: Mapping[str, Tensor], masks: Mapping[str, Tensor]
) -> dict[str, Distribution]:
    """Return the distribution over the legal actions of each head in `logits`."""
    return {head: MaskedCategorical(values, masks[head]) for head, values in logits.items()}


class AgentGru(nn.Module):
    """A per-agent GRU over time. Its state resets at episode starts and is frozen while absent."""

    def __init__(
        self, input_size: int, width: int, has_relu_inputs: bool = False, state_key: str = GRU_STATE
    ) -> None:
        """Keep the state under `state_key` in the policy's hidden state."""
        super().__init__()
        self._state_key = state_key
        self.gru = PackedGru(input_size, width, has_relu_inputs=has_relu_inputs)

    def forward(
        self,
        rows: Tensor,
        packed_agents: PackedBatch,
        episode_start: Tensor,
        hidden_state: HiddenState,
    ) -> tuple[Tensor, HiddenState]:
        """Return the state after each row, and `hidden_state` with the GRU's final state."""
        state = hidden_state[self._state_key]
        resets = episode_start[..., None].expand(packed_agents.shape).flatten(1)
        row_indices = packed_agents.row_indices.flatten(1)
        rows, final_state = self.gru(rows, row_indices, state.flatten(0, 1), resets)
        return rows, hidden_state | {self._state_key: final_state.view(state.shape)}
