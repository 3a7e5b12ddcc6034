"""The schedule data model, which uses the names and units of its instance."""

from pydantic import Field

from simyard.config.settings import Settings


class ScheduledTask(Settings):
    """The time interval of one task and the agents assigned to it."""

    task: str
    start: float
    end: float
    agents: list[str]


class Schedule(Settings):
    """A solution to a capcoal instance."""

    makespan: float
    """The time at which the last agent returns home."""
    tasks: list[ScheduledTask] = Field(max_length=10_000)
    """The scheduled tasks, sorted by start time."""
    returns: dict[str, float]
    """The time at which each agent returns home."""
