"""What a simulator declares about its episode metrics, for their confidence intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class MeasureRange:
    """The minimum and maximum value that a metric can have in one episode.

    Set `is_proportion` for a part of a fixed total, such as the number of dead allies.
    Its interval allows for rare episodes at either limit, and needs both limits to be finite.
    The interval of any other metric is only clipped to the limits.
    """

    low: float = -math.inf
    high: float = math.inf
    is_proportion: bool = False


UNBOUNDED = MeasureRange()
NON_NEGATIVE = MeasureRange(low=0)
PROPORTION = MeasureRange(0, 1, is_proportion=True)


@dataclass(frozen=True)
class MetricModel:
    """How one env's episodes are sampled, and which values their metrics can have.

    `instance_count` and `ranges` come from `Simulator.count_instances` and
    `Simulator.get_measure_ranges`. `max_steps` is the env option of that name.
    """

    instance_count: int | None = None
    ranges: Mapping[str, MeasureRange] = field(default_factory=dict)
    max_steps: int | None = None

    def get_range(self, name: str) -> MeasureRange:
        """Return the range of the numeric metric `name`."""
        if name == "return":
            return self.ranges.get(name, UNBOUNDED)
        if name == "length":
            declared = self.ranges.get(name, MeasureRange(low=1))
            return replace(declared, high=min(declared.high, self.max_steps or math.inf))
        matches = (limits for key, limits in self.ranges.items() if fnmatchcase(name, key))
        return next(matches, UNBOUNDED)
