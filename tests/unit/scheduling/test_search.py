"""Tests of the large neighborhood search."""

import itertools
import math
import time

import pytest
from hypothesis import given, settings

import simyard
from benchmarks.scheduling import generate_species_instance
from simyard import _native
from simyard.scheduling import search
from simyard.scheduling.search import SearchConfig, search_schedule
from simyard.simulators.capcoal import dcmrta
from simyard.simulators.capcoal.instance import Instance
from tests.unit.scheduling.test_schedules import SITE_INSTANCE, generate_instances, solve_instance

SITE = Instance.parse(SITE_INSTANCE, "site")


def compute_optimal_makespan(instance):
    """Enumerate every task order and every minimal coalition."""

    def list_coalitions(task):
        coalitions = []
        for size in range(1, len(instance.agents) + 1):
            for members in map(set, itertools.combinations(range(len(instance.agents)), size)):
                is_sufficient = all(
                    sum(instance.agents[index].skills.get(skill, 0) for index in members) >= amount
                    for skill, amount in task.needs.items()
                )
                if is_sufficient and not any(other < members for other in coalitions):
                    coalitions.append(members)
        return coalitions

    def compute_makespan(tasks, coalitions):
        states = [(0, agent.home) for agent in instance.agents]

        def compute_arrival_time(index, destination):
            free_time, position = states[index]
            return free_time + math.dist(position, destination) / instance.agents[index].speed

        for task, members in zip(tasks, coalitions, strict=True):
            start = max(compute_arrival_time(index, task.place) for index in members)
            for index in members:
                states[index] = start + task.duration, task.place
        return max(compute_arrival_time(i, agent.home) for i, agent in enumerate(instance.agents))

    return min(
        compute_makespan(tasks, coalitions)
        for tasks in itertools.permutations(instance.tasks)
        for coalitions in itertools.product(*map(list_coalitions, tasks))
    )


@pytest.mark.parametrize(
    "instance", [SITE, *(generate_species_instance(6, 5, seed) for seed in range(3))]
)
def test_search_finds_enumerated_optimum(instance):
    result = search_schedule(instance, SearchConfig(iterations=500))
    assert result.solution.makespan == pytest.approx(compute_optimal_makespan(instance))


def test_iteration_budget_is_reproducible_on_any_core_count(monkeypatch):
    def compute_schedule(core_count, seed):
        monkeypatch.setattr(search, "count_available_cores", lambda: core_count)
        config = SearchConfig(iterations=200, seed=seed)
        return search_schedule(dcmrta.generate_instances()[0], config).solution.schedule

    assert compute_schedule(1, seed=5) == compute_schedule(3, seed=5) != compute_schedule(1, seed=6)


@pytest.mark.parametrize("iterations", [0, 1, 50])
def test_result_is_not_worse_than_initial_schedule(iterations):
    instance = generate_species_instance(15, 20, seed=0)
    initial = search_schedule(instance, SearchConfig(iterations=2000)).solution
    result = search_schedule(instance, SearchConfig(iterations=iterations), initial.schedule)
    assert result.solution.makespan <= result.initial_makespan == initial.makespan


def test_search_improves_on_scripted_auction():
    instance = generate_species_instance(15, 20, seed=1)
    played = solve_instance(instance.model_dump())
    result = search_schedule(instance, SearchConfig(iterations=2000), played.schedule)
    assert result.solution.makespan < played.makespan


@settings(max_examples=40)
@given(generate_instances())
def test_search_returns_valid_schedule_for_generated_instances(content):
    # search_schedule() passes every schedule through the checker.
    result = search_schedule(Instance.parse(content, "generated"), SearchConfig(iterations=40))
    assert result.solution.schedule.makespan <= result.initial_makespan


def test_windowed_search_reports_makespan_of_its_plan():
    instance = generate_species_instance(64, 500, seed=0)
    problem = search._build_problem(instance)
    annealer = _native.ScheduleAnnealer(problem, problem.run_auction(), 0, 0)
    initial_makespan = annealer.get_best_makespan()
    annealer.run_iterations(3000, 0.5)
    solution = search._build_solution(instance, annealer.get_best_plan())
    assert solution.makespan == pytest.approx(annealer.get_best_makespan(), rel=1e-12)
    assert solution.makespan < 0.95 * initial_makespan


def test_time_budget_ends_search():
    start_time = time.monotonic()
    search_schedule(SITE, SearchConfig(seconds=0.05))
    assert 0.025 < time.monotonic() - start_time < 1.9


@pytest.mark.parametrize(
    "plan", [[], [(0, 15)] * 5, [(task, 1) for task in range(5)], [(task, 31) for task in range(5)]]
)
def test_infeasible_initial_plan_is_rejected(plan):
    with pytest.raises(simyard.OptionError, match="initial_plan"):
        _native.ScheduleAnnealer(search._build_problem(SITE), plan, 0, 0)
