"""A GRU over sequences of packed rows: an agent's steps, or a team's living agents."""

import torch
from torch import Tensor, nn

from simyard.nn.cpu_matmul import apply_linear
from simyard.nn.gru_scan import has_fused_scan, run_fused_scan


class PackedGru(nn.Module):
    """A single-layer, optionally bidirectional GRU whose sequences may have gaps."""

    def __init__(
        self,
        input_size: int,
        width: int,
        bidirectional: bool = False,
        has_relu_inputs: bool = False,
    ) -> None:
        """Set `has_relu_inputs` if the rows are a ReLU's outputs, as for `apply_linear`."""
        super().__init__()
        self.gru = nn.GRU(input_size, width, bidirectional=bidirectional)  # holds the parameters
        self.has_relu_inputs = has_relu_inputs
        self._suffixes = ("_l0", "_l0_reverse")[: 1 + bidirectional]

    def forward(
        self,
        rows: Tensor,
        row_indices: Tensor,
        initial_state: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the state after each row, and each sequence's final state.

        `row_indices`, shaped [steps, sequences], holds each step's row, or -1 for a step that
        leaves the state unchanged. A row occurs at most once, and the state of an omitted row is 0.
        The state is zeroed before each step at which the bool `resets`, of the same shape, is true.
        States are shaped [n, directions x width]. `initial_state` defaults to zeros. Neither it nor
        the final state has a gradient.
        """
        input_weight, input_bias = (
            torch.cat(self._get_parameters(name)) for name in ("weight_ih", "bias_ih")
        )
        weights, biases = (
            torch.stack(self._get_parameters(name)) for name in ("weight_hh", "bias_hh")
        )
        input_gates = apply_linear(
            rows, input_weight, input_bias, has_relu_inputs=self.has_relu_inputs
        )
        scan = run_fused_scan if has_fused_scan(weights) else scan_gru
        return scan(input_gates, weights, biases, row_indices, initial_state, resets)

    def _get_parameters(self, name: str) -> list[Tensor]:
        return [getattr(self.gru, name + suffix) for suffix in self._suffixes]


def scan_gru(
    input_gates: Tensor,  # [rows, directions x 3 x width]
    weights: Tensor,  # [directions, 3 x width, width]
    biases: Tensor,  # [directions, 3 x width]
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Compute the sequential part of `PackedGru.forward` with plain torch operations.

    This defines the result of `gru_scan`'s kernels, and replaces them where they are unavailable.
    """
    direction_count, _, width = weights.shape
    step_count, sequence_count = row_indices.shape
    is_present = row_indices >= 0
    padded_indices = (row_indices + 1).flatten()  # row 0 of a padded matrix serves absent steps
    padded_gates = torch.cat([weights.new_zeros(1, input_gates.shape[1]), input_gates])
    step_gates = padded_gates.index_select(0, padded_indices)
    step_gates = step_gates.view(step_count, sequence_count, direction_count, 3 * width)
    all_states, final_states = [], []
    for direction, direction_gates in enumerate(step_gates.unbind(2)):
        state = weights.new_zeros(sequence_count, width)
        if initial_state is not None:
            state = initial_state.detach().chunk(direction_count, dim=1)[direction]
        states = [state] * step_count
        steps = list(enumerate(direction_gates.unbind()))
        weight, bias = weights[direction], biases[direction]
        for step, gates in reversed(steps) if direction else steps:
            if resets is not None:
                state = state * ~resets[step, :, None]
            input_reset, input_update, input_candidate = gates.chunk(3, dim=1)
            reset, update, candidate = nn.functional.linear(state, weight, bias).chunk(3, dim=1)
            candidate = (input_candidate + (input_reset + reset).sigmoid() * candidate).tanh()
            next_state = candidate.lerp(state, (input_update + update).sigmoid())
            states[step] = state = next_state.where(is_present[step, :, None], state)
        all_states.append(torch.cat(states))
        final_states.append(state.detach())
    padded_states = weights.new_zeros(padded_gates.shape[0], direction_count * width)
    padded_states = padded_states.index_copy(0, padded_indices, torch.cat(all_states, dim=1))
    return padded_states[1:], torch.cat(final_states, dim=1)
