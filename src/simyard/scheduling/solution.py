"""The result for one instance, and its validation by the independent checker."""

from typing import NamedTuple

from simyard.errors import SimyardError
from simyard.scheduling.checker import find_violations
from simyard.scheduling.schedule import Schedule
from simyard.simulators.capcoal.instance import Instance


class Solution(NamedTuple):
    """The best result found for one instance."""

    instance: Instance
    schedule: Schedule | None  # None if no episode finished within the time limit.
    makespan: float  # The time limit if `schedule` is None.


def validate_solution(solution: Solution) -> Solution:
    """Return `solution`, or raise SimyardError if its schedule violates a constraint."""
    if not solution.schedule:
        return solution
    violations = find_violations(solution.instance.model_dump(), solution.schedule.model_dump())
    if violations:
        raise SimyardError(f"the solver produced an invalid schedule: {violations[0]}")
    return solution
