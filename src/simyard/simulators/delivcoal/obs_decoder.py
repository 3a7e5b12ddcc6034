"""Decodes delivcoal observations into the team's knowledge, which excludes hidden tasks."""

import numpy as np

from simyard.simulators.allocation import Kind, Table
from simyard.simulators.delivcoal import obs_columns
from simyard.specs import Array, Step


class DecodedObs:
    """The decoded observations of the envs `slots`.

    Times and payloads are in the observations' units, and positions are complex numbers.
    """

    def __init__(self, step: Step, slots: Array) -> None:
        obs = step.obs
        self.ego = Table(obs["ego"][slots], obs_columns.EGO)  # [envs, agents]
        self.rows = Table(obs["tasks"][slots], obs_columns.TASKS)  # [envs, agents, slots]
        self.alive, self.active = step.alive[slots], step.active[slots]  # [envs, agents]
        self.assigned = obs["assigned"][slots]  # [envs, agents]; -1 where an action has ended
        self.mask = (step.mask["task"] if isinstance(step.mask, dict) else step.mask)[slots]
        self.env_count, self.agent_count, choice_count = self.mask.shape
        self.task_count = choice_count - obs_columns.SECTOR_COUNT - 2
        self.sectors = slice(self.task_count, obs_columns.RESUPPLY)
        self.current = self.assigned[..., None] == np.arange(choice_count)
        self.selectable = self.mask.copy()  # Legal slots, plus the current one if it can be kept.
        if isinstance(step.mask, dict):
            self.selectable |= self.current & step.mask["gate"][slots, :, :1]

        # Only active agents have task rows, so shared values are read from the first one.
        first_active = np.arange(self.env_count), self.active.argmax(axis=1)
        self.positions = self.ego.get_points("x", "y")
        self.goals = self.positions[..., None] + self.rows.get_points("dx", "dy")
        depot_offsets = self.ego.get_points("depot_dx", "depot_dy")
        self.depot = (self.positions + depot_offsets)[first_active]  # [envs]
        self.has_hidden_tasks = self.ego["hidden"][first_active] > 0  # [envs]
        # Each [envs, tasks].
        self.known = obs["kinds"][slots, : self.task_count] == Kind.TASK
        self.task_positions = self.goals[first_active][:, : self.task_count]
        self.demands = self.rows["demand"][first_active][:, : self.task_count]
        self.deadlines = self.rows["time_left"][first_active][:, : self.task_count]
