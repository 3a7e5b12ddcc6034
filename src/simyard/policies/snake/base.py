"""The base of the Snake policies: board preprocessing and output heads."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.metrics import PERCENT, Metric
from simyard.nn.distributions import MASKED_LOGIT
from simyard.nn.linear import make_output_linear
from simyard.policies.base import (
    ActionEvaluation,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
    evaluate_output,
)
from simyard.policies.layers import Heads, build_categoricals, split_head_outputs
from simyard.policies.snake.pose import BODY, NECK, REVERSE, TAIL, WALL, SnakePose
from simyard.specs import Array, EnvSpec

MAX_ORDER = 255  # the head's value in the observation `order`


class SnakeSettings(PolicySettings):
    """The settings that all Snake policies share."""

    mask_reverse_move: bool = False
    """Whether to mask the reverse move, which is equivalent to going straight."""
    collision_loss_weight: float = Field(0, ge=0)
    """The weight of an auxiliary loss for predicting immediate collisions. Acting ignores it."""


class SnakePolicy(Policy):
    """A policy over the `board` observation and, if the env provides it, `order`."""

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "danger_recall": Metric(
            "Collision recall", PERCENT, "The share of colliding moves that the policy predicts."
        ),
    }

    def __init__(self, spec: EnvSpec, settings: SnakeSettings, egocentric: bool) -> None:
        super().__init__(spec)
        self.shape = self.get_board_shape(spec, settings)
        self._settings, self.egocentric = settings, egocentric
        self._collision_cells = [
            NECK,
            BODY,
            WALL,
            *([TAIL] if spec.options["tail"] == "solid" else []),
        ]

    @staticmethod
    def get_board_shape(spec: EnvSpec, settings: SnakeSettings) -> tuple[int, int]:
        """Return the board's rows and columns, including the walls, or raise OptionError."""
        board = spec.obs.get("board")
        if board is None or board.high != WALL:
            raise OptionError(f"the {settings.kind} policy needs Snake's board with view = 'cells'")
        return board.shape[1], board.shape[2]

    def add_heads(self, spec: EnvSpec, width: int) -> None:
        """Create the output heads for hidden features of size `width`."""
        self.heads = Heads(width, spec.heads)
        self.collision_head = (
            make_output_linear(width, 3, gain=0.1) if self._settings.collision_loss_weight else None
        )

    @abstractmethod
    def extract_features(self, obs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute `turns` and the inputs of `compute_hidden`, from [envs, rows, columns] each."""

    @abstractmethod
    def compute_hidden(self, features: Mapping[str, Tensor]) -> Tensor:
        """Map features shaped [rows, ...] to [rows, width]."""

    def compute_head_outputs(self, features: Mapping[str, Tensor]) -> Tensor:
        """Map features shaped [rows, ...] to each row's logits and value."""
        outputs: Tensor = self.heads.layer(self.compute_hidden(features))
        return outputs

    def compute_move_logits(self, logits: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Convert the head's logits to those of absolute directions: [time, envs, 1, 4]."""
        if not self.egocentric:
            return logits
        return logits.gather(-1, features["turns"].unsqueeze(2).long())

    def preprocess_obs(self, obs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute the network inputs, the turn table and any collision labels."""
        obs = {name: array[:, 0] for name, array in obs.items()}
        features = self.extract_features(obs)
        if self.collision_head:
            adjacent_cells = SnakePose(obs["board"]).get_adjacent_cells()
            features["collision_labels"] = np.isin(adjacent_cells, self._collision_cells)
        return features

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the distributions and the values, and return `hidden_state` unchanged."""
        head_outputs = self.compute_head_outputs(_flatten_features(inputs))
        return self._build_output(head_outputs.view(*inputs.alive.shape, -1), inputs, hidden_state)

    def evaluate_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> ActionEvaluation:
        """Evaluate `actions`, adding the collision prediction loss if it is enabled."""
        if not self.collision_head:
            return evaluate_output(self.forward(inputs, hidden_state), actions)
        hidden = self._encode_inputs(inputs)
        output = self._build_output(self.heads.layer(hidden), inputs, hidden_state)
        losses = nn.functional.binary_cross_entropy_with_logits(
            self.collision_head(hidden),
            inputs.features["collision_labels"][:, :, None].float(),
            reduction="none",
        )
        return evaluate_output(output, actions)._replace(
            auxiliary_loss=self._settings.collision_loss_weight * losses.mean(dim=-1)
        )

    def compute_diagnostics(
        self, inputs: PolicyInput, hidden_state: HiddenState
    ) -> dict[str, Tensor]:
        """Compute the recall of the collision prediction head, if there is one."""
        if not self.collision_head:
            return {}
        predicts_collision = self.collision_head(self._encode_inputs(inputs))[:, :, 0] > 0
        return {
            "danger_recall": predicts_collision[inputs.features["collision_labels"]].float().mean()
        }

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output heads."""
        return [
            *self.heads.parameters(),
            *(self.collision_head.parameters() if self.collision_head else ()),
        ]

    def _encode_inputs(self, inputs: PolicyInput) -> Tensor:
        return self.compute_hidden(_flatten_features(inputs)).view(*inputs.alive.shape, -1)

    def _build_output(
        self, head_outputs: Tensor, inputs: PolicyInput, hidden_state: HiddenState
    ) -> PolicyOutput:
        logits, value = split_head_outputs(head_outputs, self.heads.choices)
        move_logits = self.compute_move_logits(logits["move"], inputs.features)
        if self._settings.mask_reverse_move:
            is_reverse = inputs.features["turns"].unsqueeze(2) == REVERSE
            move_logits = move_logits.masked_fill(is_reverse, MASKED_LOGIT)
        return PolicyOutput(
            build_categoricals({"move": move_logits}, inputs.masks), value, hidden_state
        )


def _flatten_features(inputs: PolicyInput) -> dict[str, Tensor]:
    return {name: tensor.flatten(0, 1) for name, tensor in inputs.features.items()}
