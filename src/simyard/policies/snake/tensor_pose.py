"""The native Snake features in plain torch, so that an exported policy takes the raw board."""

import torch
from torch import Tensor

from simyard.policies.snake.pose import EMPTY, FOOD, HEAD, NECK, TAIL

DIRECTION_COUNT = 4
# These follow native/simulators/snake/features.hpp. The radii are in cells.
CELL_RADIUS, AXIS_RADIUS, FREE_SPACE_SCALE = 9, 24, 2
CELL_BUCKET_COUNT, AXIS_BUCKET_COUNT = 2 * CELL_RADIUS + 1, 2 * AXIS_RADIUS + 1
EMBEDDINGS_PER_OFFSET = CELL_BUCKET_COUNT**2 + 2 * AXIS_BUCKET_COUNT


class TensorPose:
    """The snakes' poses on boards shaped [envs, rows, columns]. See `SnakePose`."""

    def __init__(self, boards: Tensor) -> None:
        self._boards = boards.int()
        self._rows, self._columns = boards.shape[1:]
        # Each tensor is shaped [envs].
        self.head = self._find_cell(HEAD)
        self._head_x, self._head_y = self.head % self._columns, self.head // self._columns
        neck_to_head = self.head - self._find_cell(NECK)
        is_up, is_right, is_down = (
            (neck_to_head == offset).long() for offset in (-self._columns, 1, self._columns)
        )
        is_left = 1 - is_up - is_right - is_down
        self.heading = is_right + 2 * is_down + 3 * is_left
        # The heading's unit vector. The snake's right is (-y, x).
        self._heading_x, self._heading_y = is_right - is_left, is_down - is_up

    def compute_turns(self) -> Tensor:
        """Return the clockwise quarter turns from the heading to each move, shaped [envs, 4]."""
        moves = torch.arange(DIRECTION_COUNT)
        return (moves + DIRECTION_COUNT - self.heading[:, None]) % DIRECTION_COUNT

    def extract_window(self, layer: Tensor, radius: int, fill_value: int) -> Tensor:
        """Crop `layer` to [envs, side x side], centered on the head and facing up."""
        side = 2 * radius + 1
        cells = torch.arange(side * side)
        forward, rightward = radius - cells // side, cells % side - radius
        heading_x, heading_y = self._heading_x[:, None], self._heading_y[:, None]
        x = self._head_x[:, None] + forward * heading_x - rightward * heading_y
        y = self._head_y[:, None] + forward * heading_y + rightward * heading_x
        is_inside = (x >= 0) & (x < self._columns) & (y >= 0) & (y < self._rows)
        indices = (y * self._columns + x).where(is_inside, 0)
        return layer.int().flatten(1).gather(1, indices).where(is_inside, fill_value)

    def compute_window_features(self, window: Tensor, uses_position: bool) -> dict[str, Tensor]:
        """Return what `_native.compute_snake_features` does, given the `window` of the board."""
        indices = [*self._index_offset(FOOD, 0), *self._index_offset(TAIL, EMBEDDINGS_PER_OFFSET)]
        features = {"window": _is_free(window) == uses_position, "turns": self.compute_turns()}
        if uses_position:
            parity = self._rows * self._columns + self._head_y % 2 * 2 + self._head_x % 2
            indices += [
                2 * EMBEDDINGS_PER_OFFSET + cell * DIRECTION_COUNT + self.heading
                for cell in (self.head, parity)
            ]
            free_cell_count = _is_free(self._boards).flatten(1).float().sum(1, keepdim=True)
            free_fraction = free_cell_count / ((self._rows - 2) * (self._columns - 2))
            features["free_space"] = (2 * free_fraction - 1) * FREE_SPACE_SCALE
            features["head"] = self.head
        return features | {"embedding_indices": torch.stack(indices, dim=1)}

    def _find_cell(self, value: int) -> Tensor:
        """Return the first row-major index of `value` on each board, or 0 if it is absent."""
        return (self._boards == value).flatten(1).int().argmax(1)

    def _index_offset(self, value: int, first_index: int) -> list[Tensor]:
        """Return the three embedding indices of the offset from the head to the cell `value`."""
        cell = self._find_cell(value)
        dx, dy = cell % self._columns - self._head_x, cell // self._columns - self._head_y
        forward = dx * self._heading_x + dy * self._heading_y
        rightward = dy * self._heading_x - dx * self._heading_y
        first_row_index = first_index + _bucketize(rightward, CELL_RADIUS) * CELL_BUCKET_COUNT
        first_axis_index = first_index + CELL_BUCKET_COUNT**2
        return [
            first_row_index + _bucketize(forward, CELL_RADIUS),
            first_axis_index + _bucketize(rightward, AXIS_RADIUS),
            first_axis_index + AXIS_BUCKET_COUNT + _bucketize(forward, AXIS_RADIUS),
        ]


def _is_free(cells: Tensor) -> Tensor:
    return (cells == EMPTY) | (cells == FOOD)


def _bucketize(distance: Tensor, radius: int) -> Tensor:
    return distance.clamp(-radius, radius) + radius
