"""Converts validated options to C++ settings: normalized instances and time parameters."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from simyard.errors import OptionError
from simyard.simulators.capcoal import dcmrta
from simyard.simulators.capcoal.instance import Instance
from simyard.simulators.capcoal.options import CapcoalOptions

DEFAULT_WAIT_TIMEOUT, DEFAULT_TIME_LIMIT = 10.0, 100.0  # The DCMRTA benchmark's values.
MAX_WAIT_TIMEOUTS = 10_000  # Per time limit. Each timeout may cost one step per agent.
MAX_TRAVEL_TIME = 1e8  # Keeps all derived values well within float32 range.


class TimeSettings(NamedTuple):
    """The time parameters of an instance. The field names are C++ settings keys."""

    time_unit: float  # The divisor of times in observations.
    wait_timeout: float
    time_limit: float


class BoundingSquare(NamedTuple):
    """The bounding square of an instance."""

    center: tuple[float, float] = (0.5, 0.5)
    side: float = 1.0

    @classmethod
    def from_instance(cls, instance: Instance) -> "BoundingSquare":
        """Return the smallest axis-aligned square that contains all homes and tasks."""
        positions = [
            *(agent.home for agent in instance.agents),
            *(task.place for task in instance.tasks),
        ]
        (left, right), (top, bottom) = (
            (min(axis), max(axis)) for axis in zip(*positions, strict=True)
        )
        return cls(((left + right) / 2, (top + bottom) / 2), max(right - left, bottom - top) or 1)

    def normalize_point(self, point: Sequence[float]) -> list[float]:
        """Map `point` from this square to the unit square."""
        return [
            (value - midpoint) / self.side + 0.5
            for value, midpoint in zip(point, self.center, strict=True)
        ]


def get_fixed_instances(options: CapcoalOptions) -> Sequence[Instance]:
    """Return the fixed instances, or an empty sequence if instances are random.

    Slot n cycles through them, starting at index n modulo their count.
    """
    if isinstance(options.instances, Instance):
        return [options.instances]
    return dcmrta.generate_instances() if options.instances == "dcmrta" else []


def build_settings(options: CapcoalOptions) -> dict[str, Any]:
    """Return the settings for the C++ simulator."""
    values = options.model_dump(exclude={"instances"}) | compute_time_settings(options)._asdict()
    instances = get_fixed_instances(options)
    if instances:
        first = instances[0]
        sizes = len(first.agents), len(first.tasks), len(first.sum_team_skills())
        values |= dict(zip(("agents", "tasks", "skills"), sizes, strict=True))
    return values | {"instances": [_normalize_instance(instance) for instance in instances]}


def compute_time_settings(options: CapcoalOptions) -> TimeSettings:
    """Return the time parameters, with defaults for those that `options` leaves unset."""
    if isinstance(options.instances, Instance) and not dcmrta.fits_benchmark(options.instances):
        defaults = _compute_default_time_settings(options.instances)
    else:
        defaults = TimeSettings(
            max(1 / options.speed, options.max_duration), DEFAULT_WAIT_TIMEOUT, DEFAULT_TIME_LIMIT
        )
    wait_timeout, time_limit = (
        options.wait_timeout or defaults.wait_timeout,
        options.time_limit or defaults.time_limit,
    )
    if time_limit > MAX_WAIT_TIMEOUTS * wait_timeout:
        raise OptionError(
            f"a time_limit of {time_limit:g} is over {MAX_WAIT_TIMEOUTS:,} times the"
            f" wait_timeout of {wait_timeout:g}; raise wait_timeout, or lower time_limit"
        )
    return TimeSettings(defaults.time_unit, wait_timeout, time_limit)


def _compute_default_time_settings(instance: Instance) -> TimeSettings:
    """Return defaults whose time limit is twice a bound on doing all tasks sequentially."""
    side = BoundingSquare.from_instance(instance).side
    max_duration = max(task.duration for task in instance.tasks)
    slowest = min(instance.agents, key=lambda agent: agent.speed)
    max_travel_time = math.sqrt(2) * side / slowest.speed
    if max_travel_time > MAX_TRAVEL_TIME:
        raise OptionError(
            f"agent {slowest.name!r} would take {max_travel_time:.3g} to cross the map, and the"
            f" limit is {MAX_TRAVEL_TIME:g}; use a larger unit of time"
        )
    time_unit = max(side / fmean(agent.speed for agent in instance.agents), max_duration, 1e-6)
    max_task_time = max(max_travel_time + max_duration, time_unit)
    return TimeSettings(
        time_unit,
        wait_timeout=2 * max_task_time,
        time_limit=2 * max_task_time * (len(instance.tasks) + 1),
    )


def _normalize_instance(instance: Instance) -> dict[str, Any]:
    """Return the C++ settings of `instance`, with positions mapped to the unit square."""
    square = (
        BoundingSquare()
        if dcmrta.fits_benchmark(instance)
        else BoundingSquare.from_instance(instance)
    )
    skills = list(instance.sum_team_skills())
    agents = [
        {
            "home": square.normalize_point(agent.home),
            "pace": square.side / agent.speed,
            "skills": [agent.skills.get(skill, 0) for skill in skills],
        }
        for agent in instance.agents
    ]
    tasks = [
        {
            "position": square.normalize_point(task.place),
            "duration": task.duration,
            "needs": [task.needs.get(skill, 0) for skill in skills],
        }
        for task in instance.tasks
    ]
    return {"agents": agents, "tasks": tasks}
