"""Encodes observations of any shape and dtype as one feature vector."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from simyard.nn.linear import RELU_GAIN, make_linear
from simyard.policies.encoder import concatenate_features
from simyard.policies.normalization import RunningNormalizer
from simyard.policies.protocols import AllReduceMean
from simyard.specs import Field

MAX_Z_SCORE = 10.0
MAX_ONE_HOT_WIDTH = 4096  # An integer observation with more categories in all is read as numbers.
MIN_IMAGE_SIDE = 5
MIN_GRAYSCALE_SIDE = 32  # A smaller matrix of bytes is more likely a table than an image.
MAX_FEATURE_MAP_SIDE = 8
CHANNEL_COUNTS = (16, 32)  # of the first convolution, and of each later one
IMAGE_WIDTH = 128
IMAGE_FEATURE_STD = 0.25  # An image then weighs as much as 8 numbers, and does not dominate them.


def get_value_shape(field: Field) -> tuple[int, ...]:
    """Return the shape of one agent's observation, or of the team's if it is shared."""
    return field.shape[1:] if field.per_agent else field.shape


def find_height_axis(field: Field) -> int | None:
    """Return the first of an image's two spatial axes, or None if `field` is not an image."""
    shape = get_value_shape(field)
    if len(shape) == 2:
        return 0 if field.dtype == np.uint8 and min(shape) >= MIN_GRAYSCALE_SIDE else None
    sides = [min(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    return sides.index(max(sides)) if max(sides, default=0) >= MIN_IMAGE_SIDE else None


def is_categorical(field: Field) -> bool:
    """Check whether `field` holds signed integers with few enough values for one-hot vectors."""
    if field.dtype.kind != "i":
        return False
    low, high = _get_category_bounds(field)
    return bool((high.astype(float) - low + 1).sum() <= MAX_ONE_HOT_WIDTH)


class NumberEncoder(nn.Module):
    """Standardizes each number of an observation."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.width = math.prod(get_value_shape(field))
        self.normalizer = RunningNormalizer(self.width, max_z_score=MAX_Z_SCORE)

    def forward(self, rows: Tensor) -> Tensor:
        """Map [rows, values] to [rows, width]."""
        return self.normalizer.forward(rows)

    def update_normalization(self, rows: Tensor, mean: AllReduceMean, is_present: Tensor) -> None:
        """Update the statistics from the present `rows`."""
        self.normalizer.update_normalization(rows, mean, is_present)


class CategoryEncoder(nn.Module):
    """Concatenates a one-hot vector for each integer. A value out of bounds gives zeros."""

    columns: Tensor
    categories: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        bounds = zip(*(bound.tolist() for bound in _get_category_bounds(field)), strict=True)
        categories = [np.arange(low, high + 1) for low, high in bounds]
        columns = np.repeat(np.arange(len(categories)), list(map(len, categories)))
        self.width = len(columns)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer(
            "categories", torch.tensor(np.concatenate(categories)), persistent=False
        )

    def forward(self, rows: Tensor) -> Tensor:
        """Map [rows, values] to [rows, width]."""
        return (rows.index_select(1, self.columns) == self.categories).float()


class ImageEncoder(nn.Module):
    """Standardizes each channel, convolves until the feature map is small, and projects that."""

    def __init__(self, field: Field, height_axis: int) -> None:
        """Treat the axes before `height_axis` and after the width, such as frames, as channels."""
        super().__init__()
        shape = get_value_shape(field)
        height, width = shape[height_axis : height_axis + 2]
        leading, trailing = math.prod(shape[:height_axis]), math.prod(shape[height_axis + 2 :])
        self._shape, channel_count = (leading, height, width, trailing), leading * trailing
        self.normalizer = RunningNormalizer(channel_count, max_z_score=MAX_Z_SCORE)
        self.convolutions = nn.ModuleList()
        while len(self.convolutions) < 2 or max(height, width) > MAX_FEATURE_MAP_SIDE:
            row_stride, column_stride = _select_stride(height), _select_stride(width)
            output_count = CHANNEL_COUNTS[bool(self.convolutions)]
            convolution = nn.Conv2d(
                channel_count,
                output_count,
                kernel_size=(row_stride + 2, column_stride + 2),
                stride=(row_stride, column_stride),
                padding=1,
                bias=False,
            )
            nn.init.orthogonal_(convolution.weight, RELU_GAIN)
            self.convolutions.append(convolution)
            channel_count = output_count
            height, width = height // row_stride, width // column_stride
        self.width = IMAGE_WIDTH
        self.projection = make_linear(channel_count * height * width, IMAGE_WIDTH)

    def forward(self, rows: Tensor) -> Tensor:
        """Map [rows, values] to [rows, width]."""
        images = self.normalizer.forward(self._arrange_pixels(rows)).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            images = convolution(images).relu()
        features = self.projection(images.permute(0, 2, 3, 1).flatten(1))
        return IMAGE_FEATURE_STD * nn.functional.layer_norm(features, [IMAGE_WIDTH])

    def update_normalization(self, rows: Tensor, mean: AllReduceMean, is_present: Tensor) -> None:
        """Update each channel's statistics from the present `rows`."""
        pixels = self._arrange_pixels(rows)
        pixel_mask = is_present[:, None, None].expand(pixels.shape[:-1])
        self.normalizer.update_normalization(pixels, mean, pixel_mask)

    def _arrange_pixels(self, rows: Tensor) -> Tensor:
        """Return [rows, height, width, channels], the layout in which convolutions are fastest."""
        return torch.unflatten(rows, 1, self._shape).permute(0, 2, 3, 1, 4).flatten(3)


class ObservationEncoder(nn.Module):
    """Encodes each of `fields` according to its type, and concatenates the results."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        super().__init__()
        self.names = tuple(fields)
        encoders = [_create_encoder(field) for field in fields.values()]
        self.encoders = nn.ModuleList(encoders)
        self.width = sum(encoder.width for encoder in encoders)
        self.has_images = any(isinstance(encoder, ImageEncoder) for encoder in encoders)

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        """Map the `observations` of `names`, each [rows, values], to [rows, width]."""
        pairs = zip(self.encoders, observations, strict=True)
        return concatenate_features([encoder.forward(rows) for encoder, rows in pairs])

    def update_normalization(
        self, observations: Sequence[Tensor], mean: AllReduceMean, is_present: Tensor
    ) -> None:
        """Update the statistics from the rows of `observations` at which `is_present` is true."""
        for encoder, rows in zip(self.encoders, observations, strict=True):
            if isinstance(encoder, NumberEncoder | ImageEncoder):
                encoder.update_normalization(rows, mean, is_present)


def _create_encoder(field: Field) -> NumberEncoder | CategoryEncoder | ImageEncoder:
    height_axis = find_height_axis(field)
    if height_axis is not None:
        return ImageEncoder(field, height_axis)
    return CategoryEncoder(field) if is_categorical(field) else NumberEncoder(field)


def _get_category_bounds(field: Field) -> tuple[np.ndarray, np.ndarray]:
    """Return each integer's lowest and highest value over all agents."""
    low, high = (bound.reshape(-1, math.prod(get_value_shape(field))) for bound in field.bounds)
    return low.min(0), high.max(0)


def _select_stride(side: int) -> int:
    if side <= MAX_FEATURE_MAP_SIDE:
        return 1
    return 4 if side >= 8 * MAX_FEATURE_MAP_SIDE else 2
