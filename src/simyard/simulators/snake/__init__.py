"""Snake on a walled board. The rules are in native/simulators/snake."""

from types import MappingProxyType

from simyard.simulators.base import SIMULATORS, Simulator
from simyard.simulators.exports import get_constant
from simyard.simulators.scenes import Scene
from simyard.simulators.snake import metrics, scene
from simyard.simulators.snake.options import SnakeOptions
from simyard.specs import EnvSpec
from simyard.statistics.metric_ranges import MeasureRange

INITIAL_LENGTH = get_constant("Snake::kInitialLength")


class Snake(Simulator[SnakeOptions]):
    """The Snake simulator, which has a single env id."""

    METRIC_DEFINITIONS = metrics.METRICS
    gymnasium_id = "Snake-v0"
    cells_for_planes = MappingProxyType({"view": "cells"})
    diagnostic_options = MappingProxyType({"diagnostics": True})

    def describe_scene(self, spec: EnvSpec) -> Scene:
        """Return the legend and the labels of the moves."""
        return scene.describe_scene()

    def get_measure_ranges(self, variant: str, options: SnakeOptions) -> dict[str, MeasureRange]:
        """Return the range of `score`, whose maximum is reached on a full board."""
        return {"score": MeasureRange(0, options.width * options.height - INITIAL_LENGTH)}


SIMULATORS.add_entry(
    "snake",
    Snake("The Snake game: one agent eats food and grows until it fills the board.", SnakeOptions),
)
