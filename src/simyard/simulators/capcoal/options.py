"""The options of capcoal. The defaults sample instances as the DCMRTA benchmark does."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from simyard.errors import format_unknown_name
from simyard.simulators.base import EnvOptions
from simyard.simulators.capcoal import dcmrta
from simyard.simulators.capcoal.instance import (
    MAX_AGENTS,
    MAX_AMOUNT,
    MAX_SKILLS,
    MAX_TASKS,
    Instance,
)
from simyard.simulators.capcoal.instance_files import READERS
from simyard.simulators.env_names import EnvFile
from simyard.simulators.inheritance import AppliesWhen

BuiltinSet = Literal["random", "dcmrta"]
BUILTIN_SETS = get_args(BuiltinSet)
RANDOM_ONLY = AppliesWhen("instances", "random")
INSTANCE_FILE = EnvFile(tuple(READERS), tuple(Instance.model_fields))


class CapcoalOptions(EnvOptions):
    """The instance source, timing and observation options of capcoal."""

    RENAMED_KEYS: ClassVar[Mapping[str, str]] = {"patience": "wait_timeout"}

    instances: Annotated[BuiltinSet | Instance, INSTANCE_FILE] = "random"
    """The source of the instances.

    "random" samples them, "dcmrta" cycles through the 50 public benchmark instances, and any other
    value is the path of a JSON, TOML or CSV file.
    """
    agents: Annotated[int, RANDOM_ONLY] = Field(dcmrta.AGENT_COUNT, ge=1, le=MAX_AGENTS)
    """The number of agents in a random instance."""
    tasks: Annotated[int, RANDOM_ONLY] = Field(dcmrta.TASK_COUNT, ge=1, le=MAX_TASKS)
    """The number of tasks in a random instance, placed uniformly on the unit square."""
    skills: Annotated[int, RANDOM_ONLY] = Field(1, ge=1, le=MAX_SKILLS)
    """The number of skills in a random instance. Each species has or lacks each skill."""
    species: Annotated[int, RANDOM_ONLY] = Field(1, ge=1, le=MAX_AGENTS)
    """The number of species in a random instance.

    Agents are assigned to them round-robin, and each has its own skills and depot.
    """
    max_need: Annotated[int, RANDOM_ONLY] = Field(dcmrta.MAX_NEED, ge=1, le=MAX_AMOUNT)
    """The maximum amount of each skill that a task of a random instance requires.

    A task never requires more than the team has.
    """
    max_duration: Annotated[float, RANDOM_ONLY] = Field(dcmrta.MAX_DURATION, ge=0, le=1e4)
    """The upper bound of the uniformly sampled task durations in a random instance."""
    speed: Annotated[float, RANDOM_ONLY] = Field(dcmrta.SPEED, ge=1e-3, le=1e3)
    """The speed of every agent in a random instance."""

    wait_timeout: float | None = Field(None, gt=0, le=1e9)
    """The timeout for an agent's wait at a task.

    The default is 10, or is scaled to a custom instance.
    """
    time_limit: float | None = Field(None, gt=0, le=1e9)
    """The makespan that is assigned to an unfinished schedule.

    The default is 100, or is scaled to a custom instance.
    """
    followers: bool = False
    """Whether free agents at the deciding agent's position follow it, up to its task's needs."""
    shaping: bool = False
    """Whether to shape the reward.

    Travel and waiting are then penalized when they are selected, and work is never penalized.
    """
    obs_timetable: bool = False
    """Whether to add the observations `starts`, `crews` and `returns`: the schedule so far."""

    @field_validator("instances", mode="before")
    @classmethod
    def _parse_instances(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return Instance.parse(value, "")
        if not isinstance(value, Instance) and value not in BUILTIN_SETS:
            raise ValueError(
                f"{format_unknown_name('set', value, BUILTIN_SETS)}"
                " (a file ends in .json, .toml, .csv or .tsv)"
            )
        return value

    @model_validator(mode="after")
    def _validate_option_combination(self) -> Self:
        for name, field in type(self).model_fields.items():
            is_ineffective = RANDOM_ONLY in field.metadata and self.instances != "random"
            if is_ineffective and getattr(self, name) != field.default:
                raise ValueError(f"{name} shapes random instances, and has no effect on given ones")
        if self.species > self.agents:
            raise ValueError(f"{self.agents} agents cannot make {self.species} species")
        return self
