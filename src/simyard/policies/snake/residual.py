"""The published Snake agent's network: residual convolutions over the board's six planes."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.nn.linear import RELU_GAIN, make_linear
from simyard.policies.base import POLICIES, Policy
from simyard.policies.snake.base import MAX_ORDER, SnakePolicy, SnakeSettings
from simyard.policies.snake.pose import HEAD, TURNS, WALL, SnakePose
from simyard.policies.snake.tensor_pose import TensorPose
from simyard.specs import Array, EnvSpec


@POLICIES.register("residual")
class ResidualSettings(SnakeSettings):
    """The settings of `ResidualPolicy`."""

    channels: int = Field(64, ge=2, le=1024)
    """The number of channels in each convolution except the last, which has half as many."""
    blocks: int = Field(3, ge=0, le=64)
    """The number of residual blocks, each with two convolutions."""
    width: int = Field(512, ge=1, le=8192)
    """The number of units in the dense layer after the convolutions."""
    radius: int | None = Field(None, ge=1, le=256)
    """If set, the input is an egocentric window of this radius instead of the whole board."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if the env has no Snake board of cells."""
        return ResidualPolicy(spec, self)


class ResidualPolicy(SnakePolicy):
    """A residual convolutional network over one-hot planes of the board."""

    def __init__(self, spec: EnvSpec, settings: ResidualSettings) -> None:
        radius, channels = settings.radius, settings.channels
        super().__init__(spec, settings, egocentric=bool(radius))
        self._radius = radius
        self._shape = rows, columns = (2 * radius + 1,) * 2 if radius else self.shape
        self._fill_values = {"board": WALL} | ({"order": 0} if "order" in spec.obs else {})
        self.stem = _create_convolution(WALL + ("order" in spec.obs), channels, 3)
        self.downsample = _create_convolution(channels, channels, 3, stride=2)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _create_convolution(channels, channels, 3),
                nn.ReLU(inplace=True),
                _create_convolution(channels, channels, 3),
            )
            for _ in range(settings.blocks)
        )
        self.channel_reduction = _create_convolution(channels, channels // 2, 1)
        self.dense = make_linear(channels // 2 * -(-rows // 2) * -(-columns // 2), settings.width)
        self.add_heads(spec, settings.width)

    def extract_features(self, obs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the turns and the whole board, or an egocentric window if `radius` is set."""
        pose = SnakePose(obs["board"])
        features = {"turns": TURNS.take(pose.heading, axis=0)}
        if not self._radius:
            return features | {name: obs[name] for name in self._fill_values}
        return features | {
            name: pose.extract_window(obs[name], self._radius, fill_value)
            for name, fill_value in self._fill_values.items()
        }

    def preprocess_tensors(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute the features of `extract_features` in torch, for an export."""
        pose = TensorPose(obs["board"][:, 0])
        features = {name: obs[name][:, 0] for name in self._fill_values}
        if self._radius:
            for name, fill_value in self._fill_values.items():
                features[name] = pose.extract_window(features[name], self._radius, fill_value)
        return features | {"turns": pose.compute_turns()}

    def compute_hidden(self, features: Mapping[str, Tensor]) -> Tensor:
        """One-hot encode the cells, then apply the convolutions and the dense layer."""
        cells = features["board"].view(-1, *self._shape, 1)
        planes = (cells == torch.arange(HEAD, WALL + 1, device=cells.device)).float()
        if "order" in features:
            planes = torch.cat([planes, features["order"].view_as(cells) / MAX_ORDER], dim=-1)
        # The channels stay last in memory, where a CPU's convolutions are fastest.
        image = self.downsample(self.stem(planes.movedim(-1, 1)).relu_()).relu_()
        for block in self.blocks:
            image = block(image).add_(image).relu_()
        hidden: Tensor = self.dense(self.channel_reduction(image).relu_().movedim(1, -1).flatten(1))
        return hidden.relu_()


def _create_convolution(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2)
    nn.init.orthogonal_(layer.weight, RELU_GAIN)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
