"""The 50 test instances of DCMRTA (Dai, Bidwai and Sartoretti, ICRA 2024), from their seeds."""

import functools

import numpy as np

from simyard.simulators.capcoal.instance import Agent, Instance, Task

INSTANCE_COUNT, AGENT_COUNT, TASK_COUNT = 50, 20, 50
SPEED, MAX_DURATION, MAX_NEED = 0.2, 5.0, 5
SKILL = "robot"


@functools.cache
def generate_instances() -> tuple[Instance, ...]:
    """Return the benchmark's instances. The result is cached."""
    return tuple(_generate_instance(seed) for seed in range(INSTANCE_COUNT))


def fits_benchmark(instance: Instance) -> bool:
    """Return whether `instance` has the benchmark's team, map size and ranges of task values.

    Such an instance keeps the benchmark's coordinates, time unit, `wait_timeout` and `time_limit`,
    whether it is built in or read from a file. Players observe all four, so the same instance
    would otherwise get different schedules.
    """
    agents, tasks = instance.agents, instance.tasks
    points = [*(agent.home for agent in agents), *(task.place for task in tasks)]
    return (
        len(agents) == AGENT_COUNT
        and len(tasks) <= TASK_COUNT
        and all(agent.speed == SPEED for agent in agents)
        and list(instance.sum_team_skills().values()) == [AGENT_COUNT]
        and all(max(agent.skills.values()) == 1 for agent in agents)
        and all(task.duration <= MAX_DURATION for task in tasks)
        and all(max(task.needs.values()) <= MAX_NEED for task in tasks)
        and all(0 <= x <= 1 and 0 <= y <= 1 for x, y in points)
    )


def _generate_instance(seed: int) -> Instance:
    rng = np.random.default_rng(seed)
    depot = rng.random(2).tolist()
    rng.random(AGENT_COUNT)  # The benchmark samples one unused value per robot.
    positions = rng.random((TASK_COUNT, 2)).tolist()
    durations = (rng.random(TASK_COUNT) * MAX_DURATION).tolist()
    needs = rng.integers(1, MAX_NEED + 1, TASK_COUNT).tolist()
    agents = [
        Agent(name=f"robot {index}", home=depot, speed=SPEED, skills={SKILL: 1})
        for index in range(AGENT_COUNT)
    ]
    tasks = [
        Task(name=f"task {index}", place=position, duration=duration, needs={SKILL: need})
        for index, (position, duration, need) in enumerate(
            zip(positions, durations, needs, strict=True)
        )
    ]
    return Instance(agents=agents, tasks=tasks)
