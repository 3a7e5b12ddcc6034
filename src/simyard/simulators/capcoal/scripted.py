"""Scripted capcoal policies. Their weights were fitted on random instances, not on DCMRTA's."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from simyard.actors.base import Actor
from simyard.errors import OptionError
from simyard.simulators.allocation import Table
from simyard.simulators.capcoal import obs_columns
from simyard.simulators.capcoal.auction import BidWeights, Plan, Problem, find_best_plan
from simyard.specs import Array, EnvSpec, Step

HOME_INDEX = -1


class Greedy:
    """The deciding agent selects the task with the lowest weighted sum of its observation row."""

    weights: Mapping[str, float] = MappingProxyType(
        {
            "travel": 1.0,
            "wait": 0.82,
            "lateness": 0.33,
            "duration": -0.23,
            "need": -0.34,
            "gathered": -0.5,
            "lacks": 0.01,
            "shortfall": 0.33,
            "waited": 0.11,
            "trip_home": -0.55,
            "crowding": 0.27,
            "is_home": 3.95,
        }
    )

    def __init__(self, spec: EnvSpec, slot_count: int) -> None:
        self._weights = np.array(
            [self.weights.get(name, 0) for name in obs_columns.TASKS], np.float32
        )

    def compute_costs(self, step: Step, slots: Array, deciding_agents: Array) -> Array:
        """Return the cost of each choice for the deciding agents, shaped [envs, choices]."""
        costs: Array = (step.obs["tasks"][slots] * self._weights).sum(axis=2)
        return costs

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the lowest-cost legal action for the deciding agent of each env in `slots`."""
        mask, deciding_agents = step.mask[slots], step.active[slots].argmax(axis=1)
        actions, deciding_index = mask.argmax(axis=2), (np.arange(len(slots)), deciding_agents)
        costs = self.compute_costs(step, slots, deciding_agents)
        actions[deciding_index] = np.where(mask[deciding_index], costs, np.inf).argmin(axis=1)
        return [actions]


class Auction(Greedy):
    """Plans the complete schedule on the first step (see auction.py), and then executes it."""

    bid_weights = BidWeights()

    def __init__(self, spec: EnvSpec, slot_count: int) -> None:
        if spec.options["followers"]:
            raise OptionError("scripted/auction gives each agent its own plan: set followers=false")
        self._plan: Plan | None = None

    def compute_costs(self, step: Step, slots: Array, deciding_agents: Array) -> Array:
        """Rank the agent's planned tasks first, in order, then home, then all other tasks."""
        self._plan = plan = self._plan or find_best_plan(_decode_problem(step), self.bid_weights)
        task_count = plan.order.shape[1]
        ranks = plan.order[slots] + ~plan.coalitions[slots, :, deciding_agents] * (task_count + 1)
        return np.pad(ranks, ((0, 0), (0, 1)), constant_values=task_count)


def _decode_problem(first_step: Step) -> Problem:
    """Decode the instances from the first step of their episodes."""
    ego = Table(first_step.obs["ego"], obs_columns.EGO)
    tasks = Table(first_step.obs["tasks"], obs_columns.TASKS)
    homes = ego.get_points("x", "y")
    positions = homes[first_step.active][:, None] + tasks.get_points("dx", "dy")[:, :HOME_INDEX]
    durations = tasks["duration"][:, :HOME_INDEX]
    return Problem(
        homes,
        ego["pace"],
        first_step.obs["skills"],
        positions,
        durations,
        first_step.obs["lacking"],
    )


SCRIPTS: Mapping[str, Callable[[EnvSpec, int], Actor]] = {"greedy": Greedy, "auction": Auction}
