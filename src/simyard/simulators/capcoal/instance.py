"""The data model and validation of user-defined capcoal instances."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from simyard.config.settings import Settings
from simyard.errors import format_unknown_name

MAX_AGENTS, MAX_TASKS, MAX_SKILLS, MAX_AMOUNT = 64, 500, 16, 1000


def _validate_printable(name: str) -> str:
    """Reject characters that a terminal would interpret or that XML cannot represent."""
    if any(
        unicodedata.category(character) in ("Cc", "Cs") or character in "\ufffe\uffff"
        for character in name
    ):
        raise ValueError(f"{name!r} has a character that cannot be printed")
    return name


Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_validate_printable)]
Position = Annotated[
    list[Annotated[float, Field(ge=-1e9, le=1e9)]], Field(min_length=2, max_length=2)
]
Amounts = dict[Name, Annotated[int, Field(ge=0, le=MAX_AMOUNT)]]


class NamedEntity(Settings):
    """The base class of agents and tasks."""

    name: Name
    """The identifier used in schedules and error messages."""

    @field_validator("name", mode="before")
    @classmethod
    def _convert_integer_name(cls, value: object) -> object:
        return str(value) if type(value) is int else value

    @field_validator("skills", "needs", mode="before", check_fields=False)
    @classmethod
    def _convert_integral_amounts(cls, amounts: object) -> object:
        """Convert integral floats to int, since JSON writers often emit 2 as 2.0."""
        if not isinstance(amounts, Mapping):
            return amounts
        return {
            skill: int(amount) if type(amount) is float and amount.is_integer() else amount
            for skill, amount in amounts.items()
        }


class Agent(NamedEntity):
    """An agent with a home position, a speed and skills."""

    home: Position
    """The position at which the agent starts and to which it must return."""
    speed: float = Field(1.0, ge=1e-6, le=1e9)
    """The distance traveled per unit of time."""
    skills: Amounts
    """The agent's amount of each skill."""

    @model_validator(mode="after")
    def _validate_skills(self) -> Self:
        if not any(self.skills.values()):
            raise ValueError("skills: it has none")
        return self


class Task(NamedEntity):
    """A task with a position, a duration and skill requirements."""

    place: Position
    duration: float = Field(ge=0, le=1e9)
    """The time for which the task occupies its coalition."""
    needs: Amounts
    """The total amount of each skill that the coalition must have."""

    @model_validator(mode="after")
    def _validate_needs(self) -> Self:
        if not any(self.needs.values()):
            raise ValueError("needs: it needs nothing")
        return self


class Instance(Settings):
    """A scheduling problem in which the whole team can meet every task's needs."""

    agents: list[Agent] = Field(min_length=1)
    tasks: list[Task] = Field(min_length=1)

    @field_validator("agents", "tasks", mode="before")
    @classmethod
    def _parse_entries(cls, entries: Any, info: ValidationInfo) -> Any:
        """Parse each entry so that errors identify it by name instead of by list index."""
        if not isinstance(entries, list):
            return entries
        model, limit = (Agent, MAX_AGENTS) if info.field_name == "agents" else (Task, MAX_TASKS)
        kind = model.__name__.lower()
        if len(entries) > limit:
            raise ValueError(f"there are {len(entries):,}, and the limit is {limit}")

        def parse_entry(number: int, entry: Any) -> Any:
            if not isinstance(entry, Mapping):
                return entry
            named_entry = {"name": str(number), **entry}
            return model.parse(named_entry, f"{kind} {named_entry['name']!r:.102}")

        return [parse_entry(number, entry) for number, entry in enumerate(entries, start=1)]

    @model_validator(mode="after")
    def _validate_feasibility(self) -> Self:
        for kind, entries in (("agents", self.agents), ("tasks", self.tasks)):
            [(name, count)] = Counter(entry.name for entry in entries).most_common(1)
            if count > 1:
                raise ValueError(f"{count} {kind} are named {name!r}")
        team_skills = self.sum_team_skills()
        if len(team_skills) > MAX_SKILLS:
            raise ValueError(
                f"the agents have {len(team_skills)} skills, and the limit is {MAX_SKILLS}"
            )
        for task in self.tasks:
            for skill, amount in task.needs.items():
                if amount and skill not in team_skills:
                    message = format_unknown_name("skill", skill, team_skills)
                    raise ValueError(f"task {task.name!r} needs what no agent has: {message}")
                if amount > team_skills[skill]:
                    raise ValueError(
                        f"no team can cover task {task.name!r}: it needs {amount} of {skill!r},"
                        f" and all the agents together have {team_skills[skill]}"
                    )
        return self

    def sum_team_skills(self) -> Counter[str]:
        """Return the team's total of each skill, sorted by name like the observation columns."""
        totals = sum((Counter(agent.skills) for agent in self.agents), Counter[str]())
        return Counter(dict(sorted(totals.items())))
