"""A fast Snake policy over the cells around the head and the offsets of the food and the tail.

Preprocessing only rotates, centers and embeds the board; it plans no paths and masks no moves.
All inputs are relative to the head, so one checkpoint supports any board size.
"""

from collections.abc import Mapping

from pydantic import Field
from torch import Tensor, nn

from simyard import _native
from simyard.nn.embedding import EmbeddingSum
from simyard.nn.linear import LinearReluStack, apply_relu_, make_linear
from simyard.nn.window_mlp import WindowInputs, apply_fused_layers, should_fuse_layers
from simyard.policies.base import POLICIES, Policy
from simyard.policies.snake.base import MAX_ORDER, SnakePolicy, SnakeSettings
from simyard.policies.snake.pose import WALL, SnakePose
from simyard.policies.snake.tensor_pose import TensorPose
from simyard.simulators.exports import get_constant
from simyard.specs import Array, EnvSpec

OFFSET_EMBEDDING_COUNT = get_constant("egocentric::kOffsetEmbeddingCount")


@POLICIES.register("window")
class WindowSettings(SnakeSettings):
    """The settings of `WindowPolicy`."""

    radius: int = Field(5, ge=1, le=32)
    """The number of visible cells in each direction from the head."""
    width: int = Field(128, ge=1, le=8192)
    """The number of units in each hidden layer."""
    depth: int = Field(2, ge=1, le=32)
    """The number of hidden layers."""
    leak: float = Field(0, ge=0, lt=1)
    """The negative slope of the ReLUs, which prevents dead units in long runs."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if the env has no Snake board of cells."""
        return WindowPolicy(spec, self)


class WindowPolicy(SnakePolicy):
    """An MLP over an egocentric occupancy window and offset embeddings."""

    uses_position = False  # whether the features include the head's position and the free space

    def __init__(
        self,
        spec: EnvSpec,
        settings: WindowSettings,
        extra_input_width: int = 0,
        extra_embedding_count: int = 0,
    ) -> None:
        super().__init__(spec, settings, egocentric=True)
        self._radius, self._leak = settings.radius, settings.leak
        cells = (2 * settings.radius + 1) ** 2
        self.window_encoder = make_linear(cells + extra_input_width, settings.width)
        self.embeddings = EmbeddingSum(
            OFFSET_EMBEDDING_COUNT + extra_embedding_count, settings.width
        )
        self.trunk = LinearReluStack([settings.width] * settings.depth, settings.leak)
        self.add_heads(spec, settings.width)
        self.order_encoder = (
            make_linear(cells, settings.width, gain=1) if "order" in spec.obs else None
        )

    def extract_features(self, obs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the window, the embedding indices, the turns and any `order` window."""
        boards = obs["board"]
        features = _native.compute_snake_features(boards, self._radius, self.uses_position)
        if self.order_encoder:
            features["order"] = SnakePose(boards).extract_window(obs["order"], self._radius, 0)
        return features

    def preprocess_tensors(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute the features of `extract_features` in torch, for an export."""
        boards = obs["board"][:, 0]
        pose = TensorPose(boards)
        window = pose.extract_window(boards, self._radius, WALL)
        features = pose.compute_window_features(window, self.uses_position)
        if self.order_encoder:
            features["order"] = pose.extract_window(obs["order"][:, 0], self._radius, 0)
        return features

    def compute_hidden(self, features: Mapping[str, Tensor]) -> Tensor:
        """Sum the first layer's terms and apply the MLP."""
        return self._apply_layers(features, None)

    def compute_head_outputs(self, features: Mapping[str, Tensor]) -> Tensor:
        """Apply the MLP and the output layer, which share one kernel on a CPU."""
        return self._apply_layers(features, self.heads.layer)

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output heads and the embeddings."""
        return [*super().get_non_muon_parameters(), *self.embeddings.parameters()]

    def _apply_layers(
        self, features: Mapping[str, Tensor], output_layer: nn.Module | None
    ) -> Tensor:
        inputs = WindowInputs(
            features["window"], features.get("free_space"), features["embedding_indices"]
        )
        if not self.order_encoder and should_fuse_layers(inputs):
            layers = [self.window_encoder, *self.trunk.layers]
            return apply_fused_layers(inputs, self.embeddings, layers, self._leak, output_layer)
        preactivations = self.window_encoder(inputs.build_dense_inputs()).add_(
            self.embeddings(inputs.embedding_indices)
        )
        if self.order_encoder:
            preactivations.add_(self.order_encoder(features["order"] / MAX_ORDER))
        hidden: Tensor = self.trunk(apply_relu_(preactivations, self._leak))
        return output_layer(hidden) if output_layer else hidden
