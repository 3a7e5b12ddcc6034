"""Runs a target on each of its env's instances and extracts the schedules."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simyard.errors import OptionError
from simyard.evaluation import (
    EPISODES_PER_BLOCK,
    FIRST_SLOT,
    EvalConfig,
    make_eval_env,
    run_episodes,
)
from simyard.scheduling.schedule import Schedule, ScheduledTask
from simyard.scheduling.solution import Solution, validate_solution
from simyard.simulators.capcoal.instance import Instance
from simyard.simulators.capcoal.options import CapcoalOptions
from simyard.simulators.capcoal.scenario import get_fixed_instances
from simyard.specs import Array
from simyard.targets import EvalTarget, load_target

MAX_SAMPLES = 10_000


def load_solver(target: str, options: Mapping[str, Any]) -> EvalTarget:
    """Load `target` as a capcoal target whose observations include the timetable."""
    return load_target(target, "capcoal", {**options, "obs_timetable": True})


def solve_instances(
    solver: EvalTarget,
    samples: int | None = None,
    seed: int = 0,
    on_progress: Callable[[float], object] = lambda _: None,
) -> list[Solution]:
    """Return a validated solution for each instance.

    It is the greedy schedule if `samples` is None, and otherwise the best of `samples` sampled
    schedules. `on_progress` receives the completed fraction of the episodes.
    """
    instances = get_fixed_instances(CapcoalOptions.parse(solver.spec.options, "options"))
    if not instances:
        raise OptionError("scheduling needs fixed instances; set instances to dcmrta or to a file")
    if samples is not None and not 1 <= samples <= MAX_SAMPLES:
        raise OptionError(f"samples must be from 1 to {MAX_SAMPLES:,}, not {samples:,}")
    best_solutions: dict[int, Solution] = {}
    episode_count = len(instances) * (samples or 1)
    for first_episode in range(0, episode_count, EPISODES_PER_BLOCK):
        block = {
            "episodes": min(EPISODES_PER_BLOCK, episode_count - first_episode),
            "first_episode": first_episode,
        }
        eval_config = EvalConfig.parse(
            block | {"seed": seed, "greedy": samples is None}, "schedule"
        )
        with make_eval_env(solver, eval_config) as env:
            for step, ended_slots in run_episodes(env, solver, eval_config):
                rows = step.get_final_row_indices(ended_slots)
                for slot, row in zip(ended_slots.tolist(), rows, strict=True):
                    index = (FIRST_SLOT + first_episode + slot) % len(instances)
                    final_values = step.final_obs | step.episodes
                    episode = {name: values[row] for name, values in final_values.items()}
                    solution = _build_solution(instances[index], episode)
                    best_solutions[index] = min(
                        best_solutions.get(index, solution), solution, key=_get_sort_key
                    )
        on_progress((first_episode + eval_config.episodes) / episode_count)
    return [validate_solution(best_solutions[index]) for index in range(len(instances))]


def _get_sort_key(solution: Solution) -> tuple[float, bool]:
    return solution.makespan, solution.schedule is None


def _build_solution(instance: Instance, final_values: Mapping[str, Array]) -> Solution:
    """Build a solution from one episode's final observations and metrics."""
    makespan = _to_shortest_float(final_values["makespan"])
    if not final_values["success"]:
        return Solution(instance, None, makespan)
    agent_names = [agent.name for agent in instance.agents]
    scheduled_tasks = [
        ScheduledTask(
            task=task.name,
            start=_to_shortest_float(start),
            end=_to_shortest_float(start + np.float32(task.duration)),
            agents=[agent_names[member] for member in np.flatnonzero(coalition)],
        )
        for task, start, coalition in zip(
            instance.tasks, final_values["starts"], final_values["crews"], strict=True
        )
    ]
    schedule = Schedule(
        makespan=makespan,
        tasks=sorted(scheduled_tasks, key=lambda entry: (entry.start, entry.end)),
        returns=dict(
            zip(agent_names, map(_to_shortest_float, final_values["returns"]), strict=True)
        ),
    )
    return Solution(instance, schedule, makespan)


def _to_shortest_float(time: Array) -> float:
    """Convert a float32 to the float with its shortest decimal representation."""
    return float(str(time))
