"""A decoder that scores each member of a set, such as an agent's tasks or its targets."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from simyard.nn.cpu_matmul import Linear, apply_relu_
from simyard.nn.linear import LOGITS_GAIN, LinearReluStack, make_linear, make_output_linear
from simyard.nn.packing import CompactBatch, PackedBatch
from simyard.nn.set_kernels import decode_sets

# Plans need near-deterministic choices, which unscaled small weights are slow to reach.
LOGIT_SCALE = 4


class MemberInputs(NamedTuple):
    """The decoder's inputs for each member of each set. Each is shaped [rows, n]."""

    embeddings: Tensor
    features: Tensor  # columns of the observation
    attention_weights: Tensor  # may have no columns


class Decoder(nn.Module):
    """An MLP that outputs a logit for each member of each set."""

    def __init__(
        self, context_width: int, pair_width: int, width: int, depth: int, negative_slope: float
    ) -> None:
        """`pair_width` counts the columns of the features and of the attention weights."""
        super().__init__()
        self._depth, self._negative_slope = depth, negative_slope
        # One layer is split by input, so that a set's term is computed once for all its members.
        self.agent_projection = make_linear(context_width, width, gain=0.5)
        self.slot_projection = Linear(width, width, bias=False)
        self.pair_projection = Linear(pair_width, width, bias=False)
        self.hidden = LinearReluStack([width] * depth, negative_slope)
        self.output = make_output_linear(width, 1, LOGITS_GAIN)

    def forward(self, context: Tensor, inputs: MemberInputs, sets: PackedBatch) -> Tensor:
        """Return one logit per row of `sets`. `context` has one row per set."""
        set_terms = self.agent_projection(context)
        if isinstance(sets, CompactBatch):
            parameters = self._stack_parameters()
            outputs = decode_sets(
                sets, inputs, parameters, set_terms, self._depth, self._negative_slope
            )
            return LOGIT_SCALE * (outputs + self.output.bias)
        pairs = torch.cat([inputs.features, inputs.attention_weights], dim=1)
        member_terms = self.slot_projection(inputs.embeddings) + self.pair_projection(pairs)
        preactivations = member_terms.unflatten(0, sets.shape) + set_terms[:, None]
        hidden = self.hidden(apply_relu_(preactivations, self._negative_slope).flatten(0, 1))
        logits: Tensor = self.output(hidden)
        return LOGIT_SCALE * logits[:, 0]

    def _stack_parameters(self) -> Tensor:
        """Return the parameter matrix that `decode_sets` takes."""
        rows = [self.slot_projection.weight.T, self.pair_projection.weight.T]
        for layer in cast(list[nn.Linear], self.hidden.layers):
            rows += [layer.weight.T, layer.bias[None]]
        return torch.cat([*rows, self.output.weight])
