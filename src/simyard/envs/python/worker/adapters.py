"""Adapters that give Gymnasium, PettingZoo and SMAC envs one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .spaces import ArraySpace, parse_space

if TYPE_CHECKING:
    from .spaces import SpaceTree

ACTION_MASK_KEY = "action_mask"  # in an observation or an info dict, in both libraries
TERMINATED, TRUNCATED = "terminated", "truncated"


@dataclass
class TimeStep:
    """The result of a reset or a step. `obs`, `masks` and `rewards` are keyed by agent."""

    obs: Mapping[Any, Any]
    alive_agents: Sequence[Any]
    masks: Mapping[Any, Any]  # if an agent has no mask, all its actions are legal
    rewards: Mapping[Any, float] = field(default_factory=dict)
    end_reason: str | None = None  # TERMINATED or TRUNCATED, if the episode ended
    acting_agents: Sequence[Any] | None = None  # None if all living agents act
    state: Any = None
    episode_metrics: Mapping[str, bool] = field(default_factory=dict)
    infos: Sequence[Mapping[str, Any]] = ()  # of the agents that took part in the step
    # The agents that the env ended in this step, if it has per-agent flags.
    terminated_agents: Sequence[Any] = ()
    truncated_agents: Sequence[Any] = ()

    def list_survivors(self) -> list[Any]:
        """List the agents that are alive, or were truncated in this step and not terminated."""
        truncated = [
            agent for agent in self.truncated_agents if agent not in self.terminated_agents
        ]
        return [*self.alive_agents, *truncated]


class EnvAdapter:
    """One third-party env, with a description of its agents and spaces."""

    agents: Sequence[Any]
    observation_spaces: Sequence[SpaceTree]  # one per agent
    action_spaces: Sequence[SpaceTree]  # one per agent
    state_space: SpaceTree | None = None
    episode_metrics: Sequence[str] = ()
    repeatable = True
    has_agent_flags = False  # whether it terminates and truncates each agent separately
    has_info = True  # whether its `info` values become episode metrics
    has_time_limit = False  # whether it is known to end every episode
    time_limit: int | None = None  # a limit that the stepper must apply for the env
    step_env: Callable[[Any], Any] | None = None  # a Gymnasium env's `step`

    def __init__(self, env: Any) -> None:
        self.env = env

    def reseed(self, seed: int) -> None:
        """Prepare for the first episode under a new seed. Most envs are seeded in `reset`."""


class MultiAgentAdapter(EnvAdapter, ABC):
    """The common interface to one PettingZoo or SMAC env."""

    @abstractmethod
    def reset(self, seed: int) -> TimeStep:
        """Start an episode with `seed`."""

    @abstractmethod
    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        """Apply `actions`, which is keyed by living agent."""


def create_adapter(
    make_env: Callable[..., Any], ignored_keys: Sequence[str], use_masks: bool | None
) -> EnvAdapter:
    """Create an env with `make_env`, and wrap it in the adapter that matches its interface.

    If `use_masks` is None, action masks are enforced for PettingZoo envs but not Gymnasium envs.
    """
    env = make_env()
    if hasattr(env, "get_env_info"):
        return SmacAdapter(env, make_env)
    if hasattr(env, "possible_agents"):
        adapter_class = AecAdapter if hasattr(env, "agent_iter") else ParallelAdapter
        return adapter_class(env, ignored_keys, use_masks is not False)
    if hasattr(env, "action_space"):
        return GymnasiumAdapter(env, ignored_keys, use_masks is True)
    raise TypeError(
        f"its factory returned a {type(env).__name__}, not a Gymnasium, PettingZoo or SMAC env"
    )


class _SpaceBasedAdapter(EnvAdapter):
    """The base class for envs that are described by Gymnasium spaces."""

    def __init__(self, env: Any, ignored_keys: Sequence[str], use_masks: bool) -> None:
        super().__init__(env)
        self._use_masks = use_masks
        self._excluded_keys = [*ignored_keys, ACTION_MASK_KEY] if use_masks else list(ignored_keys)

    def find_mask(self, obs: Any, info: Any) -> Any:
        """Return the action mask in `obs` or `info`, or None if masks are absent or unused."""
        if self._use_masks:
            for container in (obs, info):
                if isinstance(container, dict) and ACTION_MASK_KEY in container:
                    return container[ACTION_MASK_KEY]
        return None


class GymnasiumAdapter(_SpaceBasedAdapter):
    """Describes a Gymnasium env, as an env with one agent. Its stepper calls the env directly."""

    agents = ("agent_0",)

    def __init__(self, env: Any, ignored_keys: Sequence[str], use_masks: bool) -> None:
        super().__init__(env, ignored_keys, use_masks)
        self.observation_spaces = [parse_space(env.observation_space, self._excluded_keys)]
        self.action_spaces = [parse_space(env.action_space)]
        env_spec = getattr(env, "spec", None)
        self.repeatable = not getattr(env_spec, "nondeterministic", False)
        self.time_limit = getattr(env_spec, "max_episode_steps", None)
        self.has_time_limit = self.time_limit is not None
        # The stepper counts steps anyway, so it applies an outermost TimeLimit itself.
        if self.has_time_limit and type(env).__name__ == "TimeLimit":
            self.step_env = env.env.step
        else:
            self.time_limit, self.step_env = None, env.step


class _PettingZooAdapter(_SpaceBasedAdapter, MultiAgentAdapter):
    """The base class for PettingZoo's parallel and AEC interfaces."""

    has_agent_flags = True

    def __init__(self, env: Any, ignored_keys: Sequence[str], use_masks: bool) -> None:
        super().__init__(env, ignored_keys, use_masks)
        self.agents = list(env.possible_agents)
        self.has_time_limit = bool(getattr(getattr(env, "unwrapped", env), "max_cycles", None))
        self.observation_spaces = [
            parse_space(env.observation_space(agent), self._excluded_keys) for agent in self.agents
        ]
        self.action_spaces = [parse_space(env.action_space(agent)) for agent in self.agents]
        if getattr(env, "state_space", None) is not None and "state" not in ignored_keys:
            self.state_space = parse_space(env.state_space, ignored_keys)

    def _build_time_step(self, obs: Mapping[Any, Any], infos: Mapping[Any, Any]) -> TimeStep:
        masks = {agent: self.find_mask(obs[agent], infos.get(agent)) for agent in obs}
        state = self.env.state() if self.state_space else None
        return TimeStep(obs, list(self.env.agents), masks, state=state)

    def _apply_flags(
        self,
        time_step: TimeStep,
        previous_agents: Iterable[Any],
        terminations: Mapping[Any, bool],
        truncations: Mapping[Any, bool],
    ) -> None:
        """Record which of `previous_agents` ended. One that left without a flag is terminated.

        The episode ends with its last agents, and is truncated if any of them survived.
        """
        time_step.alive_agents = [
            agent
            for agent in time_step.alive_agents
            if not (terminations.get(agent) or truncations.get(agent))
        ]
        ended_agents = [agent for agent in previous_agents if agent not in time_step.alive_agents]
        time_step.truncated_agents = [agent for agent in ended_agents if truncations.get(agent)]
        time_step.terminated_agents = [
            agent for agent in ended_agents if terminations.get(agent) or not truncations.get(agent)
        ]
        if not time_step.alive_agents:
            time_step.end_reason = TRUNCATED if time_step.list_survivors() else TERMINATED


class ParallelAdapter(_PettingZooAdapter):
    """Adapts a PettingZoo parallel env."""

    def reset(self, seed: int) -> TimeStep:
        """Start an episode with `seed`."""
        return self._build_time_step(*self.env.reset(seed=seed))

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        """Apply all living agents' actions simultaneously."""
        obs, rewards, terminations, truncations, infos = self.env.step(actions)
        time_step = self._build_time_step(obs, infos)
        time_step.rewards, time_step.infos = rewards, list(filter(None, infos.values()))
        self._apply_flags(time_step, actions, terminations, truncations)
        return time_step


class AecAdapter(_PettingZooAdapter):
    """Adapts a PettingZoo AEC (turn-based) env. One step is one agent's turn."""

    def reset(self, seed: int) -> TimeStep:
        """Start an episode with `seed`."""
        self.env.reset(seed=seed)
        return self._build_turn_time_step({}, ())

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        """Apply the action of the agent whose turn it is."""
        agent = self.env.agent_selection
        self.env.step(actions[agent])
        infos = [self.env.infos[agent]] if self.env.infos.get(agent) else []
        time_step = self._build_turn_time_step(dict(self.env.rewards), actions)
        time_step.infos = infos
        return time_step

    def _build_turn_time_step(
        self, rewards: Mapping[Any, float], previous_agents: Iterable[Any]
    ) -> TimeStep:
        env = self.env
        time_step = self._build_time_step(
            {agent: env.observe(agent) for agent in env.agents}, env.infos
        )
        self._apply_flags(time_step, previous_agents, env.terminations, env.truncations)
        while time_step.alive_agents and env.agent_selection not in time_step.alive_agents:
            env.step(None)  # the AEC API removes an ended agent when it is stepped with None
        time_step.rewards, time_step.acting_agents = rewards, [env.agent_selection]
        return time_step


class SmacAdapter(MultiAgentAdapter):
    """Adapts an env with the interface of SMAC's StarCraft2Env."""

    episode_metrics = ("won",)
    repeatable = False  # SMAC is seeded only at construction, not per episode
    has_info, has_time_limit = False, True

    def __init__(self, env: Any, make_env: Callable[..., Any]) -> None:
        super().__init__(env)
        env_info = env.get_env_info()
        self._make_env = make_env
        self._episode_limit = env_info["episode_limit"]
        self._step_count = 0
        self.agents = [f"agent_{index}" for index in range(env_info["n_agents"])]
        observation_space = ArraySpace.from_bounds(-np.inf, np.inf, [env_info["obs_shape"]], "f4")
        action_space = ArraySpace.from_bounds(0, env_info["n_actions"] - 1, (), "i8")
        self.observation_spaces = [observation_space] * len(self.agents)
        self.action_spaces = [action_space] * len(self.agents)
        self.state_space = ArraySpace.from_bounds(-np.inf, np.inf, [env_info["state_shape"]], "f4")

    def reseed(self, seed: int) -> None:
        """Recreate the env, because SMAC accepts a seed only in its constructor."""
        self.env.close()
        self.env = self._make_env(seed=seed)

    def reset(self, seed: int) -> TimeStep:
        """Start an episode. `seed` is ignored; see `reseed`."""
        self.env.reset()
        self._step_count = 0
        return self._build_time_step()

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        """Apply the living agents' actions, and the no-op action for dead agents."""
        reward, ended, info = self.env.step([int(actions.get(agent, 0)) for agent in self.agents])
        self._step_count += 1
        time_step = self._build_time_step()
        won = bool(info.get("battle_won"))
        time_step.rewards = dict.fromkeys(self.agents, reward)
        time_step.episode_metrics = {"won": won}
        if ended:  # SMAC has one flag for both termination and truncation
            timed_out = (
                self._step_count >= self._episode_limit and time_step.alive_agents and not won
            )
            time_step.end_reason = TRUNCATED if timed_out else TERMINATED
        return time_step

    def _build_time_step(self) -> TimeStep:
        masks = dict(zip(self.agents, self.env.get_avail_actions()))
        # Action 0 (no-op) is available only to dead agents.
        alive = [agent for agent in self.agents if not masks[agent][0]]
        obs = dict(zip(self.agents, self.env.get_obs()))
        return TimeStep(obs, alive, masks, state=self.env.get_state())
