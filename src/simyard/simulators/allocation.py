"""The observation columns that capcoal and delivcoal share, as in allocation/tables.hpp."""

from enum import IntEnum

from simyard.simulators.exports import get_column_names, get_enum_names
from simyard.specs import Array

_KIND_NAMES = get_enum_names("allocation::Kind")


class Kind(IntEnum):
    """The values of the observation `kinds`: the type of each choice of the `task` head."""

    ABSENT = _KIND_NAMES.index("absent")  # The task is hidden or has ended.
    TASK = _KIND_NAMES.index("task")
    EXPLORE = _KIND_NAMES.index("explore")
    DEPOT = _KIND_NAMES.index("depot")
    IDLE = _KIND_NAMES.index("idle")


# Every row of `tasks` starts with the offset and travel time from the agent to the slot's position,
# followed by the predicted outcome of the agent's choosing the slot.
EDGE = slice(0, len(get_column_names("allocation::Edge")))
PHYSICS = slice(EDGE.stop, EDGE.stop + len(get_column_names("allocation::Physics")))
LEADING_COLUMNS = get_column_names("allocation::Edge") + get_column_names("allocation::Physics")
# Every row of `ego` starts with the agent's resource amount and the team's remaining demand.
RESOURCE = slice(0, 2)


class Table:
    """An observation array whose columns are accessed by name, as in `table["travel"]`."""

    def __init__(self, array: Array, columns: tuple[str, ...]) -> None:
        self._columns = dict(zip(columns, range(array.shape[-1]), strict=True))
        self._array = array

    def __getitem__(self, name: str) -> Array:
        return self._array[..., self._columns[name]]

    def get_points(self, x: str, y: str) -> Array:
        """Return columns `x` and `y` as complex numbers, so `abs` of a difference is a distance."""
        points: Array = self[x] + 1j * self[y]
        return points
