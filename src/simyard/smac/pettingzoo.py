"""The PettingZoo envs that SMAC and SMACv2 ship, each with the calling convention of its time.

New programs should use `simyard.pettingzoo`, which follows PettingZoo's current API.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import parallel_to_aec

from simyard.smac.env import StarCraft2Env
from simyard.specs import Array

type Observations = dict[str, dict[str, Array]]

SMACV2_MAX_CYCLES = 1000


class UnitParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Has an agent such as `marine_0` for each unit. Its actions are SMAC's without the no-op."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["human"], "name": "sc2"}
    render_mode = "human"

    def __init__(self, max_cycles: int | None = None, **smac_arguments: Any) -> None:
        self.env = StarCraft2Env(**smac_arguments)
        self.env.reset()
        self.max_cycles = max_cycles or self.env.episode_limit
        self.frames = 0
        counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self.agents_id = {
            f"{unit.name}_{next(counters[unit.name])}": index
            for index, unit in self.env.agents.items()
        }
        self.possible_agents = list(self.agents_id)
        self.agents = list(self.agents_id)
        action_count = self.env.get_total_actions() - 1
        self.action_spaces = {agent: spaces.Discrete(action_count) for agent in self.agents}
        self.observation_spaces = {
            agent: spaces.Dict(
                observation=spaces.Box(-1, 1, (self.env.get_obs_size(),), np.float32),
                action_mask=spaces.Box(0, 1, (action_count,), np.int8),
            )
            for agent in self.agents
        }
        self.state_space = spaces.Box(-1, 1, (self.env.get_state_size(),), np.float32)

    def observation_space(self, agent: str) -> spaces.Dict:
        """Return the space of the agent's `observation` and `action_mask`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Discrete:
        """Return the agent's action space."""
        return self.action_spaces[agent]

    def get_agent_smac_id(self, agent: str) -> int:
        """Return the agent's index in the underlying env."""
        return self.agents_id[agent]

    def seed(self, seed: int | None = None) -> None:
        """Make the next episode the first one for `seed`."""
        self.env.seed(seed)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        """Start an episode, and return the observations and the infos, by agent."""
        self.env.seed(seed)
        self.env.reset()
        self.agents, self.frames = list(self.possible_agents), 0
        return self._observe_agents(), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> Any:
        """Return the observations, rewards, terminations, truncations and infos, by agent."""
        agents, indices = self.agents, [0] * self.env.n_agents
        for agent in agents:
            if actions.get(agent) is not None:
                indices[self.agents_id[agent]] = actions[agent] + 1
        reward, is_done, _ = self.env.step(indices)
        self.frames += 1
        is_truncated = self.frames >= self.max_cycles
        units = self.env.agents
        terminations = {
            agent: is_done or not units[self.agents_id[agent]].health for agent in agents
        }
        observations = self._observe_agents()
        self.agents = [agent for agent in agents if not (terminations[agent] or is_truncated)]
        return (
            observations,
            dict.fromkeys(agents, reward),
            terminations,
            dict.fromkeys(agents, is_truncated),
            {agent: {} for agent in agents},
        )

    def state(self) -> Array:
        """Return the global state."""
        return self.env.get_state()

    def render(self, mode: str = "human") -> Array | None:
        """Display the frame or, in the mode "rgb_array", return it."""
        frame = self.env.render(mode)
        return None if mode == "human" else frame

    def close(self) -> None:
        """Close the underlying env."""
        self.env.close()

    def _observe_agents(self) -> Observations:
        observations = {}
        for agent in self.agents:
            index = self.agents_id[agent]
            observations[agent] = {
                "observation": self.env.get_obs_agent(index),
                "action_mask": np.array(self.env.get_avail_agent_actions(index)[1:], np.int8),
            }
        return observations


class SmacParallelEnv(UnitParallelEnv):
    """SMAC's `parallel_env`, whose `reset` returns no infos."""

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        """Start an episode, and return the observations, by agent."""
        return super().reset(seed, options)[0]


class SmacV2ParallelEnv(SmacParallelEnv):
    """SMACv2's `parallel_env`, which has one flag for termination and truncation."""

    def __init__(self, max_cycles: int = SMACV2_MAX_CYCLES, **smac_arguments: Any) -> None:
        super().__init__(max_cycles, **{"smac_version": 2, **smac_arguments})

    def step(self, actions: Mapping[str, Any]) -> Any:
        """Return the observations, rewards, done flags and infos, by agent."""
        observations, rewards, _, _, infos = super().step(actions)
        return observations, rewards, {agent: agent not in self.agents for agent in rewards}, infos


class DoneFlagWrapper(wrappers.BaseWrapper):  # type: ignore[misc]
    """Has one flag for termination and truncation, as SMACv2's `env` does."""

    @property
    def dones(self) -> dict[str, bool]:
        """Whether each agent has terminated or been truncated."""
        return {agent: flag or self.truncations[agent] for agent, flag in self.terminations.items()}

    def last(self, observe: bool = True) -> Any:
        """Return the selected agent's observation, cumulative reward, done flag and info."""
        observation, reward, terminated, truncated, info = self.env.last(observe)
        return observation, reward, terminated or truncated, info


def create_raw_env(max_cycles: int | None = None, **smac_arguments: Any) -> AECEnv:
    """Create SMAC's env in which the agents act in turn."""
    return parallel_to_aec(UnitParallelEnv(max_cycles, **smac_arguments))


def create_checked_env(**arguments: Any) -> AECEnv:
    """Create the env of `create_raw_env`, with checks of the actions and of the order of calls."""
    env = wrappers.AssertOutOfBoundsWrapper(create_raw_env(**arguments))
    return wrappers.OrderEnforcingWrapper(env)


def create_smacv2_env(max_cycles: int = SMACV2_MAX_CYCLES, **smac_arguments: Any) -> AECEnv:
    """Create SMACv2's env in which the agents act in turn."""
    arguments = {"max_cycles": max_cycles, "smac_version": 2, **smac_arguments}
    return DoneFlagWrapper(create_checked_env(**arguments))
