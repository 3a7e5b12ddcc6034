"""What a replay needs to know about a simulator's drawings: names, a legend and action labels.

A replay stores its Scene, so that one player serves every simulator and every rules version.
"""

from collections.abc import Set
from typing import Annotated, Self

from pydantic import BaseModel, Field, NonNegativeInt

from simyard.simulators.exports import get_constant, get_enum_names
from simyard.simulators.outlines import DISC, Outline

type Color = Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]

GROUP_SIZE = get_constant("entities::kGroupSize")
NEUTRAL_COLOR = "#cbd5e1"


def make_entity_id(group: int, index: int) -> int:
    """Return the ID that native/core/entities.hpp gives the entity `index` of `group`."""
    return group * GROUP_SIZE + index


def get_color(constant_name: str) -> str:
    """Return the color that SIMYARD_EXPORT_COLOR exports as `constant_name`, as #rrggbb."""
    return f"#{get_constant(constant_name):06x}"


class Symbol(BaseModel, frozen=True):
    """An entry of a legend."""

    label: str
    color: Color = NEUTRAL_COLOR
    outline: Outline = DISC


class Choice(BaseModel, frozen=True):
    """One value of a discrete action head."""

    label: str
    target: NonNegativeInt | None = None  # the ID of the entity that it acts on
    direction: tuple[float, float] | None = None  # of a move, with y pointing down


class Head(BaseModel, frozen=True):
    """The choices of one action head, by value."""

    choices: list[Choice]
    used_by: list[int] | None = None  # the first head's values that use this head; None means all


class Team(BaseModel, frozen=True):
    """Consecutive agents that have the same actions. Their entities have consecutive IDs."""

    agent_count: NonNegativeInt
    first_entity: NonNegativeInt = 0
    heads: dict[str, Head]  # by name; the choices of an omitted head are only numbered
    heads_by_type: dict[int, dict[str, Head]] = {}  # replaces `heads` for these entity types


class Scene(BaseModel, frozen=True):
    """The description of an env's entities and actions. The default describes none."""

    # By entity group. The entities of a named group are numbered and can be selected.
    group_names: list[str] = []
    entity_types: list[Symbol] = []  # by type index
    legend: list[Symbol] = []
    teams: list[Team] = []  # in the order of the agents
    attribute_names: tuple[str, ...] = get_enum_names("entities::Attribute")
    # If set, the view follows the entities, and is at least this wide and high.
    min_view_size: float | None = Field(None, gt=0)

    def restrict_legend(self, type_indices: Set[int]) -> Self:
        """Return a copy whose legend lacks the entity types that are not in `type_indices`."""
        absent_types = [
            symbol for index, symbol in enumerate(self.entity_types) if index not in type_indices
        ]
        legend = [symbol for symbol in self.legend if symbol not in absent_types]
        return self.model_copy(update={"legend": legend})
