"""Egocentric views of the Snake board. This module only rotates, centers and counts cells."""

import numpy as np

from simyard import _native
from simyard.simulators.exports import get_enum_names
from simyard.specs import Array

CELL_NAMES = get_enum_names("Snake::Cell")
EMPTY, HEAD, NECK, BODY, TAIL, FOOD, WALL = map(
    CELL_NAMES.index, ("empty", "head", "neck", "body", "tail", "food", "wall")
)
REVERSE = 2  # In clockwise quarter turns.
# Clockwise quarter turns: [heading, move].
TURNS = ((np.arange(4) - np.arange(4)[:, None]) % 4).astype(np.uint8)


class SnakePose:
    """The snakes' poses on uint8 boards shaped [envs, rows, columns], with row-major indices."""

    def __init__(self, boards: Array) -> None:
        self.boards, self._poses = boards, _native.compute_snake_poses(boards)
        # Each is shaped [envs]. A free cell is empty or holds food.
        self.head, self.heading, self.food, self.tail, self.free_cell_count = self._poses.T

    def extract_window(self, layer: Array, radius: int, fill_value: int) -> Array:
        """Crop `layer` to uint8 [envs, side x side], centered on the head and facing up."""
        return _native.extract_snake_windows(layer, self._poses, radius, fill_value)

    def get_adjacent_cells(self) -> Array:
        """Return the cells ahead of, right of and left of the head, shaped [envs, 3]."""
        return self.extract_window(self.boards, 1, WALL)[:, (1, 5, 3)]
