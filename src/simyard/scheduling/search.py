"""Improves a schedule with parallel chains of the native large neighborhood search."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from simyard._native import ScheduleAnnealer, SchedulingProblem
from simyard.config.cores import count_available_cores
from simyard.config.settings import Seed, Settings
from simyard.scheduling.schedule import Schedule, ScheduledTask
from simyard.scheduling.solution import Solution, validate_solution
from simyard.simulators.capcoal.instance import Agent, Instance

DEFAULT_SECONDS = 2.0
ITERATIONS_PER_CALL = 128  # A few milliseconds, between checks of the clock and of Ctrl-C.
# An iteration budget fixes the chain count, so that the result is independent of the core count.
REPRODUCIBLE_CHAIN_COUNT = 4
PROGRESS_INTERVAL_SECONDS = 0.25

type Plan = list[tuple[int, int]]  # Task indices in execution order, with bit masks of agents.


class SearchConfig(Settings):
    """The budget and the seed of the search for one instance."""

    seconds: float | None = Field(None, ge=0, le=86_400)
    """The wall-clock budget, which includes the auction and the checker."""
    iterations: int | None = Field(None, ge=0, le=10**9)
    """The iteration count of each chain, for a reproducible result."""
    seed: Seed = 0

    @model_validator(mode="after")
    def _validate_single_budget(self) -> Self:
        if self.seconds is not None and self.iterations is not None:
            raise ValueError("give either seconds or iterations, not both")
        return self

    @property
    def is_disabled(self) -> bool:
        """Whether the budget is 0."""
        return 0 in (self.seconds, self.iterations)


class SearchResult(NamedTuple):
    """The outcome of `search_schedule`."""

    solution: Solution  # It has a schedule, which has passed the checker.
    initial_makespan: float
    is_interrupted: bool  # Whether KeyboardInterrupt ended the search before its budget.


def search_schedule(
    instance: Instance,
    config: SearchConfig,
    initial_schedule: Schedule | None = None,
    on_progress: Callable[[float], object] = lambda _: None,
) -> SearchResult:
    """Improve the better of `initial_schedule`, which must be feasible, and an auction's schedule.

    The result is never worse than either. `on_progress` receives the used fraction of the budget.
    """
    start_time = time.monotonic()
    problem = _build_problem(instance)
    plan = problem.run_auction()
    check_start_time = time.monotonic()
    initial = _build_solution(instance, plan)
    check_seconds = time.monotonic() - check_start_time
    if initial_schedule and initial_schedule.makespan < initial.makespan:
        initial = validate_solution(Solution(instance, initial_schedule, initial_schedule.makespan))
        plan = _extract_plan(instance, initial_schedule)

    seconds = DEFAULT_SECONDS if config.seconds is None else config.seconds
    # The margin is for the chains' last call and for checking the final schedule.
    chains = _Chains(problem, plan, config, deadline=start_time + seconds - 2 * check_seconds)
    is_interrupted = False
    try:
        chains.run_all(on_progress)
    except KeyboardInterrupt:
        is_interrupted = True
    final = _build_solution(instance, chains.get_best_plan())
    best = final if final.makespan < initial.makespan else initial
    return SearchResult(best, initial.makespan, is_interrupted)


class _Chains:
    """Independent annealing chains from one plan, each on a thread."""

    def __init__(
        self, problem: SchedulingProblem, plan: Plan, config: SearchConfig, deadline: float
    ) -> None:
        self._core_count = count_available_cores()
        chain_count = self._core_count if config.iterations is None else REPRODUCIBLE_CHAIN_COUNT
        self._annealers = [
            ScheduleAnnealer(problem, plan, config.seed, index) for index in range(chain_count)
        ]
        self._progress = [0.0] * chain_count
        self._iteration_count, self._deadline = config.iterations, deadline
        self._stop_event = threading.Event()

    def run_all(self, on_progress: Callable[[float], object]) -> None:
        """Run every chain to the end of the budget. Any exception stops them all."""
        with ThreadPoolExecutor(self._core_count) as executor:
            try:
                futures = [
                    executor.submit(self._run_chain, index) for index in range(len(self._annealers))
                ]
                while wait(futures, PROGRESS_INTERVAL_SECONDS).not_done:
                    on_progress(sum(self._progress) / len(self._progress))
            finally:
                self._stop_event.set()
        for future in futures:
            future.result()

    def get_best_plan(self) -> Plan:
        """Return the plan with the lowest makespan of any chain."""
        return min(self._annealers, key=ScheduleAnnealer.get_best_makespan).get_best_plan()

    def _run_chain(self, index: int) -> None:
        for iteration_count, progress in self._iter_calls():
            if self._stop_event.is_set():
                return
            self._annealers[index].run_iterations(iteration_count, progress)
            self._progress[index] = progress

    def _iter_calls(self) -> Iterable[tuple[int, float]]:
        """Yield each native call's iteration count, and the fraction of the budget before it."""
        if self._iteration_count is not None:
            for completed in range(0, self._iteration_count, ITERATIONS_PER_CALL):
                remaining = self._iteration_count - completed
                yield min(ITERATIONS_PER_CALL, remaining), completed / self._iteration_count
            return
        start_time = now = time.monotonic()
        while now < self._deadline:
            yield ITERATIONS_PER_CALL, (now - start_time) / (self._deadline - start_time)
            now = time.monotonic()


def _build_problem(instance: Instance) -> SchedulingProblem:
    agents, tasks, skills = instance.agents, instance.tasks, list(instance.sum_team_skills())

    def list_amounts(amounts: dict[str, int]) -> list[int]:
        return [amounts.get(skill, 0) for skill in skills]

    return SchedulingProblem(
        homes=[agent.home for agent in agents],
        paces=[1 / agent.speed for agent in agents],
        skills=[list_amounts(agent.skills) for agent in agents],
        places=[task.place for task in tasks],
        durations=[task.duration for task in tasks],
        needs=[list_amounts(task.needs) for task in tasks],
    )


def _extract_plan(instance: Instance, schedule: Schedule) -> Plan:
    task_indices = {task.name: index for index, task in enumerate(instance.tasks)}
    agent_masks = {agent.name: 1 << index for index, agent in enumerate(instance.agents)}
    return [
        (task_indices[entry.task], sum(agent_masks[name] for name in set(entry.agents)))
        for entry in schedule.tasks
    ]


def _build_solution(instance: Instance, plan: Plan) -> Solution:
    """Start each task of `plan` as early as possible, and validate the resulting schedule."""
    agents = instance.agents
    free_times = {agent.name: 0.0 for agent in agents}
    positions = {agent.name: agent.home for agent in agents}

    def compute_arrival_time(agent: Agent, destination: list[float]) -> float:
        return free_times[agent.name] + math.dist(positions[agent.name], destination) / agent.speed

    entries = []
    for task_index, coalition in plan:
        task = instance.tasks[task_index]
        members = [agent for index, agent in enumerate(agents) if coalition >> index & 1]
        start = max(compute_arrival_time(agent, task.place) for agent in members)
        end, names = start + task.duration, [agent.name for agent in members]
        entries.append(ScheduledTask(task=task.name, start=start, end=end, agents=names))
        free_times |= dict.fromkeys(names, end)
        positions |= dict.fromkeys(names, task.place)
    returns = {agent.name: compute_arrival_time(agent, agent.home) for agent in agents}
    schedule = Schedule(
        makespan=max(returns.values()),
        tasks=sorted(entries, key=lambda entry: (entry.start, entry.end)),
        returns=returns,
    )
    return validate_solution(Solution(instance, schedule, schedule.makespan))
