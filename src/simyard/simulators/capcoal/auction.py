"""Plans complete schedules with a sequential auction of tasks among coalitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simyard.specs import Array

ROUND_COUNT, TRIALS_PER_ROUND = 8, 8  # Each round perturbs the best bid offsets so far.


class BidWeights(NamedTuple):
    """The weights of the bid terms that are added to the members' mean travel and waiting time."""

    start: float = 0.2
    duration: float = -0.05
    trip_home: float = -0.2
    members: float = -0.01
    noise_std: float = 0.03  # The standard deviation of the bid offset perturbations.
    lateness_discount: float = 0.03  # The next round's bid discount for the tasks that ended last.


@dataclass(frozen=True)
class Problem:
    """A batch of instances. Positions are complex numbers."""

    homes: Array  # complex [envs, agents]
    paces: Array  # [envs, agents]: travel time per unit of distance
    skills: Array  # [envs, agents, skills]
    positions: Array  # complex [envs, tasks]
    durations: Array  # [envs, tasks]
    needs: Array  # [envs, tasks, skills]


class Plan(NamedTuple):
    """The task order and coalitions for a batch of instances."""

    order: Array  # [envs, tasks]: each task's position in the execution order
    coalitions: Array  # bool [envs, tasks, agents]
    return_times: Array  # [envs, tasks]: when the coalition could be home after the task

    @property
    def makespans(self) -> Array:
        """The makespan of each env's plan."""
        makespans: Array = self.return_times.max(axis=1)
        return makespans


def find_best_plan(problem: Problem, weights: BidWeights) -> Plan:
    """Return the plan with the lowest makespan among auctions with perturbed bids.

    All envs use the same noise, so each plan depends only on its own instance.
    """
    noise = np.random.default_rng(0).normal(
        size=(ROUND_COUNT, TRIALS_PER_ROUND, problem.positions.shape[1])
    )
    bid_offsets = np.zeros(problem.positions.shape)
    best = run_auction(problem, weights, bid_offsets)
    for round_noise in noise:
        lateness = best.return_times / np.maximum(best.makespans, 1e-9)[:, None]
        mean_offsets = bid_offsets - weights.lateness_discount * lateness**16
        for trial_noise in round_noise:
            trial_offsets = mean_offsets + weights.noise_std * trial_noise
            plan = run_auction(problem, weights, trial_offsets)
            improved = plan.makespans < best.makespans
            for best_array, trial_array in zip(
                (*best, bid_offsets), (*plan, trial_offsets), strict=True
            ):
                best_array[improved] = trial_array[improved]
    return best


def run_auction(problem: Problem, weights: BidWeights, bid_offsets: Array) -> Plan:
    """Award tasks in order of lowest bid. The earliest sufficient coalition bids for each task."""
    env_count, task_count = problem.positions.shape
    env_indices = np.arange(env_count)
    rows = np.arange(env_count)[:, None]
    paces = problem.paces[:, None]
    return_durations = (abs(problem.positions[..., None] - problem.homes[:, None]) * paces).astype(
        np.float32
    )
    base_bids = (
        bid_offsets
        + weights.duration * problem.durations
        + weights.trip_home * return_durations.mean(2)
    )

    plan = Plan(
        np.zeros((env_count, task_count), int),
        np.zeros(return_durations.shape, bool),
        np.zeros_like(base_bids),
    )
    free_times = np.zeros_like(problem.paces)
    arrivals = return_durations.copy()  # [envs, open tasks, agents]
    open_tasks = np.tile(np.arange(task_count), (env_count, 1))
    for rank in range(task_count):
        needs = problem.needs[rows, open_tasks]
        starts = _compute_earliest_starts(arrivals, problem.skills, needs)
        members = (arrivals <= starts[..., None]).astype(np.float32)
        total_needs = needs.sum(axis=2)
        mean_delay = starts - (members @ free_times[..., None])[..., 0] / members.sum(axis=2)
        bids = (
            mean_delay
            + weights.start * starts
            + weights.members * total_needs
            + base_bids[rows, open_tasks]
        )
        winner = bids.argmin(axis=1)

        task, start = open_tasks[env_indices, winner], starts[env_indices, winner]
        coalition = _prune_coalition(
            members[env_indices, winner],
            free_times,
            problem.skills,
            problem.needs[env_indices, task],
        )
        end = (start + problem.durations[env_indices, task])[:, None]
        plan.order[env_indices, task], plan.coalitions[env_indices, task] = rank, coalition
        plan.return_times[env_indices, task] = (
            (end + return_durations[env_indices, task]) * coalition
        ).max(axis=1)
        free_times = np.where(coalition, end, free_times)
        for array in (open_tasks, arrivals):  # Swap-remove the awarded task.
            array[env_indices, winner] = array[:, -1]
        open_tasks, arrivals = open_tasks[:, :-1], arrivals[:, :-1]
        distances = abs(
            problem.positions[env_indices, task][:, None] - problem.positions[rows, open_tasks]
        )
        next_arrivals = end[..., None] + distances.astype(np.float32)[..., None] * paces
        arrivals = np.where(coalition[:, None], next_arrivals, arrivals)
    return plan


def _compute_earliest_starts(arrivals: Array, skills: Array, needs: Array) -> Array:
    """Return the earliest time at which the arrived agents meet all needs, shaped [envs, tasks]."""
    if skills.shape[2] == 1 and (skills == 1).all():  # Only the agent count matters.
        last_member = needs.astype(int) - 1
        return np.take_along_axis(np.sort(arrivals), last_member, axis=2)[..., 0]
    order = arrivals.argsort()
    cumulative_skills = skills[np.arange(len(skills))[:, None, None], order].cumsum(axis=2)
    last_member = (cumulative_skills >= needs[:, :, None]).all(axis=3).argmax(axis=2, keepdims=True)
    last_agent = np.take_along_axis(order, last_member, axis=2)
    return np.take_along_axis(arrivals, last_agent, axis=2)[..., 0]


def _prune_coalition(candidates: Array, free_times: Array, skills: Array, needs: Array) -> Array:
    """Return `candidates` without redundant agents, as a mask shaped [envs, agents].

    Agents are considered for removal in ascending order of `free_times`.
    """
    coalition, env_indices = candidates > 0, np.arange(len(candidates))
    surplus = (skills * coalition[..., None]).sum(axis=1) - needs
    order = np.where(coalition, free_times, np.inf).argsort(kind="stable")
    for agent in order.T[: coalition.sum(axis=1).max()]:
        is_redundant = (skills[env_indices, agent] <= surplus).all(axis=1)
        dropped = coalition[env_indices, agent] & is_redundant
        coalition[env_indices, agent] &= ~dropped
        surplus -= dropped[:, None] * skills[env_indices, agent]
    return coalition
