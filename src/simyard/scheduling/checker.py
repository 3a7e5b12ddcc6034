"""Validates a schedule against its instance, independently of the simulator's code."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# The simulator stores times and positions as float32. The tolerance is this fraction of the time
# being checked or of the travel time across the map, whichever is larger.
RELATIVE_TOLERANCE = 2e-6

Json = Mapping[str, Any]
ToleranceFunction = Callable[[float], float]


def find_violations(instance: Json, schedule: Json) -> list[str]:
    """Return a message for each violated constraint, including an incorrect makespan."""
    agents = {agent["name"]: agent for agent in instance["agents"]}
    tasks = {task["name"]: task for task in instance["tasks"]}
    violations = list(_check_names(agents, tasks, schedule))
    if violations:
        return violations

    positions = [agent["home"] for agent in agents.values()]
    positions += [task["place"] for task in tasks.values()]
    map_extent = max(math.dist(positions[0], position) for position in positions)
    min_speed = min(agent["speed"] for agent in agents.values())

    def get_tolerance(time: float) -> float:
        return float(RELATIVE_TOLERANCE * max(time, map_extent / min_speed))

    for scheduled_task in schedule["tasks"]:
        violations += _check_task(
            scheduled_task, tasks[scheduled_task["task"]], agents, get_tolerance
        )
    for agent in agents.values():
        violations += _check_route(agent, tasks, schedule, get_tolerance)
    last_return_time = max(schedule["returns"].values())
    if abs(last_return_time - schedule["makespan"]) > get_tolerance(last_return_time):
        violations.append(f"the makespan is {last_return_time:g}, not {schedule['makespan']:g}")
    return violations


def _check_names(agents: Json, tasks: Json, schedule: Json) -> Iterator[str]:
    """Yield violations for unknown names, missing agents and tasks not scheduled exactly once."""
    task_counts = Counter(scheduled_task["task"] for scheduled_task in schedule["tasks"])
    for name in sorted(task_counts.keys() | tasks.keys()):
        if name not in tasks:
            yield f"there is no task {name!r}"
        elif task_counts[name] != 1:
            yield f"task {name!r} is done {task_counts[name]} times"
    assigned_agents = {
        name for scheduled_task in schedule["tasks"] for name in scheduled_task["agents"]
    }
    for name in sorted((assigned_agents | schedule["returns"].keys()) - agents.keys()):
        yield f"there is no agent {name!r}"
    for name in sorted(agents.keys() - schedule["returns"].keys()):
        yield f"agent {name!r} never returns"


def _check_task(
    scheduled_task: Json, task: Json, agents: Json, get_tolerance: ToleranceFunction
) -> Iterator[str]:
    """Yield violations of the duration and the skill requirements of `task`."""
    duration = scheduled_task["end"] - scheduled_task["start"]
    if abs(duration - task["duration"]) > get_tolerance(scheduled_task["start"] + task["duration"]):
        yield f"task {task['name']!r} takes {task['duration']:g}, not {duration:g}"
    for skill, required in task["needs"].items():
        available = sum(
            agents[name]["skills"].get(skill, 0) for name in set(scheduled_task["agents"])
        )
        if available < required:
            yield (
                f"task {task['name']!r} needs {required} of {skill!r}; its agents have {available}"
            )


def _check_route(
    agent: Json, tasks: Json, schedule: Json, get_tolerance: ToleranceFunction
) -> Iterator[str]:
    """Yield a violation for each stop that `agent` cannot reach in time."""
    name, return_time = agent["name"], schedule["returns"][agent["name"]]
    stops = [
        (entry["start"], entry["end"], tasks[entry["task"]]["place"], f"at task {entry['task']!r}")
        for entry in schedule["tasks"]
        if name in entry["agents"]
    ]
    free_time, position = 0.0, agent["home"]
    for start, end, destination, stop_label in [
        *sorted(stops),
        (return_time, return_time, agent["home"], "home"),
    ]:
        earliest = free_time + math.dist(position, destination) / agent["speed"]
        if earliest > start + get_tolerance(start):
            yield (
                f"agent {name!r} cannot be {stop_label} by {start:g}; the earliest is {earliest:g}"
            )
        free_time, position = end, destination
