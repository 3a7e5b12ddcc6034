"""Communication between a team's living agents: BiCNet's GRU, and two baselines."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from simyard.nn.linear import make_linear
from simyard.nn.packing import PackedBatch
from simyard.nn.rnn import PackedGru


class CommunicationOutput(NamedTuple):
    """The result of one round of communication."""

    context: Tensor  # Each agent's input combined with received messages: [rows, 2 x width].
    messages: Tensor  # The messages sent: [rows, CommunicationLayer.message_width].


class CommunicationLayer(nn.Module, ABC):
    """One round of message passing between the living agents of each team."""

    message_width: int

    @abstractmethod
    def forward(self, rows: Tensor, packed_agents: PackedBatch) -> CommunicationOutput:
        """Exchange messages between the agents whose features are `rows`."""

    @abstractmethod
    def forward_with_messages(
        self, rows: Tensor, packed_agents: PackedBatch, received: Tensor
    ) -> CommunicationOutput:
        """Compute `forward` as if each agent's message were delivered as its row of `received`."""


class BidirectionalGruLayer(CommunicationLayer):
    """BiCNet's bidirectional GRU over the agent axis. Its hidden states are the messages."""

    def __init__(self, input_width: int, width: int, agent_count: int) -> None:
        super().__init__()
        self.message_width = 2 * width
        self.gru = PackedGru(input_width, width, bidirectional=True)

    def forward(self, rows: Tensor, packed_agents: PackedBatch) -> CommunicationOutput:
        """Run the GRU over each team's living agents."""
        states, _ = self.gru(rows, packed_agents.row_indices.flatten(0, 1).T)
        return CommunicationOutput(states, states)

    def forward_with_messages(
        self, rows: Tensor, packed_agents: PackedBatch, received: Tensor
    ) -> CommunicationOutput:
        """Run one GRU step per agent, starting from its two neighbors' rows of `received`."""
        # Faults are injected only in evaluations, which run on a CPU, but diagnostics cut messages
        # on any device. On a CPU, adjacent rows of one team are neighbors.
        forward_states, reverse_states = received.chunk(2, dim=1)
        team_indices = packed_agents.set_indices[:, None]
        row_indices = torch.arange(len(rows), device=rows.device)
        neighbor_states = []
        for states, offset in ((forward_states, -1), (reverse_states, 1)):
            neighbors = (row_indices + offset).clamp(0, len(rows) - 1)
            has_neighbor = (team_indices[neighbors] == team_indices) & (neighbors != row_indices)[
                :, None
            ]
            neighbor_states.append(states[neighbors] * has_neighbor)
        states, _ = self.gru(rows, row_indices[None], torch.cat(neighbor_states, dim=1))
        return CommunicationOutput(states, states)


class BroadcastLayer(CommunicationLayer):
    """A layer in which all agents send at once, then aggregate the other agents' messages."""

    def __init__(self, input_width: int, width: int, agent_count: int) -> None:
        super().__init__()
        self.message_width = width
        self.message_encoder = make_linear(input_width, width, gain=1)
        self.update_layer = make_linear(input_width + width, 2 * width)

    @abstractmethod
    def aggregate_messages(self, packed_agents: PackedBatch, received: Tensor) -> Tensor:
        """Combine the other agents' rows of `received` for each agent, giving [rows, width]."""

    def forward(self, rows: Tensor, packed_agents: PackedBatch) -> CommunicationOutput:
        """Encode each agent's message and deliver it unchanged."""
        messages = self.message_encoder(rows).tanh()
        return CommunicationOutput(self._compute_context(rows, packed_agents, messages), messages)

    def forward_with_messages(
        self, rows: Tensor, packed_agents: PackedBatch, received: Tensor
    ) -> CommunicationOutput:
        """Compute the context from `received` instead of the messages sent."""
        return CommunicationOutput(
            self._compute_context(rows, packed_agents, received), self.message_encoder(rows).tanh()
        )

    def _compute_context(
        self, rows: Tensor, packed_agents: PackedBatch, received: Tensor
    ) -> Tensor:
        context: Tensor = self.update_layer(
            torch.cat([rows, self.aggregate_messages(packed_agents, received)], dim=1)
        )
        return context.relu_()


class MeanLayer(BroadcastLayer):
    """CommNet (Sukhbaatar et al., 2016), which averages messages."""

    def aggregate_messages(self, packed_agents: PackedBatch, received: Tensor) -> Tensor:
        """Return the mean message of each agent's living teammates."""
        sender_counts = (packed_agents.present.sum(-1).view(-1, 1) - 1).clamp(min=1)
        team_sums = packed_agents.broadcast_to_rows(packed_agents.sum_segments(received))
        return (team_sums - received) / packed_agents.broadcast_to_rows(sender_counts)


class PairwiseLayer(BroadcastLayer):
    """A layer with weights for each ordered pair of agents, and thus a fixed team size."""

    cross_agent_mask: Tensor

    def __init__(self, input_width: int, width: int, agent_count: int) -> None:
        super().__init__(input_width, width, agent_count)
        self.pair_weights = nn.Parameter(
            nn.init.orthogonal_(torch.empty(agent_count * width, agent_count * width))
        )
        agent_indices = torch.arange(agent_count).repeat_interleave(width)
        self.register_buffer(
            "cross_agent_mask", agent_indices[:, None] != agent_indices, persistent=False
        )

    def aggregate_messages(self, packed_agents: PackedBatch, received: Tensor) -> Tensor:
        """Return the sum of the teammates' messages, each transformed by its pair's weights."""
        messages = packed_agents.unpack_rows(received)
        sums = messages.flatten(2) @ (self.pair_weights * self.cross_agent_mask)
        return packed_agents.pack_rows(sums.view(messages.shape))


COMMUNICATION_LAYERS: dict[str, type[BidirectionalGruLayer | MeanLayer | PairwiseLayer]] = {
    "bidirectional": BidirectionalGruLayer,
    "mean": MeanLayer,
    "full": PairwiseLayer,
}
