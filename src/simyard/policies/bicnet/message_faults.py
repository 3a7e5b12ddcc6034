"""Message fault injection, for evaluations that measure the effect of communication."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from simyard.config.settings import Settings
from simyard.nn.packing import PackedBatch
from simyard.policies.bicnet.communication import CommunicationLayer, CommunicationOutput


class MessageFaults(Settings):
    """The faults to inject into inter-agent messages during an evaluation."""

    messages: Literal["intact", "cut", "shuffled"] = "intact"
    """The intervention on the messages.

    "cut" zeroes them, and "shuffled" permutes them among the agents of all running episodes.
    """
    message_delay: int = Field(0, ge=0, le=64)
    """The latency of each link, in steps."""
    message_drop: float = Field(0, ge=0, le=1)
    """The probability that an agent's message is dropped in a step."""

    def communicate(
        self,
        layer: CommunicationLayer,
        rows: Tensor,
        packed_agents: PackedBatch,
        delay_queue: Tensor | None,
        generator: torch.Generator,
    ) -> tuple[CommunicationOutput, Tensor | None]:
        """Run `layer` with these faults, and return its output and the next `delay_queue`.

        `delay_queue` is shaped [envs, agents, delay x width], with the oldest message first.
        It is None if `message_delay` is 0.
        """
        if self.messages == "cut":
            return layer.forward_with_messages(
                rows, packed_agents, rows.new_zeros(len(rows), layer.message_width)
            ), delay_queue
        output = layer(rows, packed_agents)
        if self == INTACT:
            return output, delay_queue
        keep_mask = (torch.rand(len(rows), 1, generator=generator) >= self.message_drop).to(rows)
        received = output.messages
        if delay_queue is not None:
            received = packed_agents.pack_rows(delay_queue[None, ..., : layer.message_width])
        if self.messages == "shuffled":
            received = received[torch.randperm(len(rows), generator=generator)]
        output = layer.forward_with_messages(rows, packed_agents, received * keep_mask)
        if self.messages == "intact" and not self.message_delay:
            max_team_size = int(packed_agents.present.sum(-1).max())
            for _ in range(max_team_size - 2):  # Propagate drops along the sequence.
                output = layer.forward_with_messages(
                    rows, packed_agents, output.messages * keep_mask
                )
        if delay_queue is None:
            return output, None
        queue = torch.cat([delay_queue, packed_agents.unpack_rows(output.messages)[0]], dim=-1)
        return output, queue[..., layer.message_width :]


INTACT, CUT = MessageFaults(), MessageFaults(messages="cut")
