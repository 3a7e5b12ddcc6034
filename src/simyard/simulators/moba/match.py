"""The observation columns and actions of moba/5v5. moba/obs_columns.hpp defines each column."""

from simyard.simulators.exports import get_column_names, get_constant, get_enum_names

UNIT = get_column_names("moba::match::UnitRow")
SHEET = get_column_names("moba::match::SheetRow")
RAW = get_column_names("moba::match::RawRow")
GROUPS = get_enum_names("moba::match::Group")
"""The observations of units, in the order of the target head's choices."""

TEAM_SIZE = get_constant("moba::match::kTeamSize")
POINTS_PER_CELL = get_constant("moba::kPointsPerCell") // get_constant(
    "moba::match::kPositionDivisor"
)
"""The scale of a unit's x and y, which are 128 at the map's center."""

# The vocabulary sizes of categorical columns. They exceed the largest value in use.
UNIT_TYPE_COUNT, ANIMATION_COUNT, SYMBOL_COUNT = 16, 8, 16

ACTIONS = get_enum_names("moba::match::Action")
CASTS = tuple(f"cast_{slot}" for slot in range(get_constant("moba::kAbilityCount")))
ACTIONS_BY_HEAD = {
    "target": ("attack", *CASTS),
    "offset_x": (*CASTS, "use_ward"),
    "offset_y": (*CASTS, "use_ward"),
    "move": ("move",),
    "teleport": ("use_scroll",),
    "delay": CASTS,
}
"""For each parameter head, the actions that use it."""
