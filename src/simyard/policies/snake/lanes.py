"""The strongest Snake policy: `window`, plus the head's position and the free cell count.

Filling a board requires the same route through each cell every time, so each cell, row, column
and row or column parity adds a learned bias to the move logits. `lean` and `rim_lean` initialize
those biases to a hard-coded route over the whole board, which training adjusts but in practice
keeps. A checkpoint supports only one board size.
"""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.policies.base import POLICIES, Policy
from simyard.policies.snake.window import WindowPolicy, WindowSettings
from simyard.specs import EnvSpec

HEADING_COUNT = PARITY_COUNT = MOVE_COUNT = 4
# The scales of the logit biases for a cell, its row and column, and their parities. Adam's step
# size is the same for every weight, so these set each bias's effective learning rate.
BIAS_SCALES = (3.0, 2.0, 2.0, 6.0, 6.0)


@POLICIES.register("lanes")
class LanesSettings(WindowSettings):
    """The settings of `LanesPolicy`."""

    lean: float = Field(0, ge=0, le=10)
    """The initial logit bias toward a zigzag path along columns, or rows if the width is odd."""
    rim_lean: float = Field(0, ge=0, le=10)
    """The initial logit bias toward following the two board edges where the zigzag turns."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if the env has no Snake board of cells."""
        return LanesPolicy(spec, self)


class LanesPolicy(WindowPolicy):
    """A `WindowPolicy` with position-dependent logit biases."""

    uses_position = True

    def __init__(self, spec: EnvSpec, settings: LanesSettings) -> None:
        rows, columns = self.get_board_shape(spec, settings)
        cell_count = rows * columns
        super().__init__(spec, settings, 1, (cell_count + PARITY_COUNT) * HEADING_COUNT)
        y, x = np.divmod(np.arange(cell_count), columns)
        offsets = np.cumsum([0, cell_count, rows, columns, 2, 2])
        bias_indices = np.stack([np.arange(cell_count), y, x, y % 2, x % 2], axis=1) + offsets[:-1]
        self.position_logit_bias = nn.Parameter(torch.zeros(offsets[-1], MOVE_COUNT))
        lane_axis = columns % 2  # A Hamiltonian cycle needs an even number of lanes.
        zigzag_logits = torch.tensor([[1.0, 0, -1, 0], [-1, 0, 1, 0]]).roll(lane_axis, dims=1)
        self.position_logit_bias.data[offsets[-2 - lane_axis] :][:2] = (
            zigzag_logits * settings.lean / BIAS_SCALES[-1]
        )
        border_logits = zigzag_logits.roll(1 if lane_axis else -1, dims=1)
        # The first and last row or column inside the walls.
        border_indices = [offsets[1 + lane_axis] + 1, offsets[2 + lane_axis] - 2]
        self.position_logit_bias.data[border_indices] = (
            border_logits * settings.rim_lean / BIAS_SCALES[1 + lane_axis]
        )
        # Both buffers are shaped [cells, 5].
        self._bias_indices = nn.Buffer(torch.from_numpy(bias_indices), persistent=False)
        self._bias_scales = nn.Buffer(
            torch.tensor(BIAS_SCALES).repeat(cell_count, 1), persistent=False
        )

    def compute_move_logits(self, logits: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Add the biases of the head's position to the move logits."""
        terms = self.position_logit_bias.index_select(0, self._bias_indices.flatten())
        bias_by_cell = (
            terms.view(*self._bias_indices.shape, -1) * self._bias_scales[..., None]
        ).sum(1)
        position_bias = bias_by_cell.index_select(0, features["head"].flatten())
        return super().compute_move_logits(logits, features) + position_bias.view_as(logits)

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the output heads, the embeddings and the position biases."""
        return [*super().get_non_muon_parameters(), self.position_logit_bias]
