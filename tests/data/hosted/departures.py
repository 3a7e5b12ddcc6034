"""A PettingZoo parallel env whose agents leave at different steps and for different reasons."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

# By agent: the step in which it leaves, and its terminated and truncated flags in that step.
DEPARTURES = {
    "early_terminated": (1, True, False),
    "early_truncated": (2, False, True),
    "late_terminated": (3, True, False),
    "late_truncated": (3, False, True),
    "late_both": (3, True, True),
}


class Departures:
    """The observation counts down to zero. The only legal action is the number of steps taken."""

    possible_agents: ClassVar = list(DEPARTURES)

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, self._step_count = list(DEPARTURES), 0
        return self._observe_agents()

    def step(self, actions):
        self._step_count += 1
        obs, infos = self._observe_agents()
        terminations, truncations = {}, {}
        for agent in actions:
            last_step, terminated, truncated = DEPARTURES[agent]
            terminations[agent] = terminated and self._step_count == last_step
            truncations[agent] = truncated and self._step_count == last_step
        self.agents = [agent for agent in actions if self._step_count < DEPARTURES[agent][0]]
        return obs, dict.fromkeys(actions, 1.0), terminations, truncations, infos

    def close(self):
        pass

    def _observe_agents(self):
        obs = {agent: np.float32([3 - self._step_count]) for agent in self.agents}
        mask = np.arange(4) == self._step_count
        return obs, {agent: {"action_mask": mask} for agent in self.agents}
