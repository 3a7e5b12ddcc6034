"""PettingZoo's parallel interface for any env, local or remote."""

from collections.abc import Mapping
from typing import Any, cast

from simyard.adapters.extras import explain_missing_pettingzoo, require_extra

with require_extra("adapters", __name__, explain_missing_pettingzoo()):
    from gymnasium import Space
    from pettingzoo import ParallelEnv

from simyard.adapters import spaces
from simyard.adapters.managed import RENDER_FPS, RENDER_MODES, IndependentCopy
from simyard.adapters.single_env import SingleEnv
from simyard.adapters.window import Window
from simyard.envs.continuous_actions import get_default_actions
from simyard.errors import ActionError, OptionError, format_unknown_name
from simyard.specs import Array, Step

ByAgent = dict[str, Any]
_ALL_AGENTS = slice(None)
_RENDER_MODES = ("human", *RENDER_MODES)


class TeamEnv(IndependentCopy, ParallelEnv):  # type: ignore[misc]
    """A PettingZoo parallel env. `infos` have "action_mask" and, at the end, the episode metrics.

    A dead agent stays in `agents` until the episode ends, so that it receives the team's later
    rewards. Its actions are ignored. With `remove_dead_agents`, it is terminated when it dies.
    The agents of a hosted PettingZoo env always leave when that env says so.
    """

    def __init__(
        self,
        env_id: str,
        render_mode: str | None = None,
        *,
        remove_dead_agents: bool = False,
        max_cycles: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(remove_dead_agents, bool):
            raise OptionError(f"remove_dead_agents must be a bool, not {remove_dead_agents!r}")
        if render_mode not in (None, *_RENDER_MODES):
            raise OptionError(format_unknown_name("render_mode", render_mode, _RENDER_MODES))
        self._window = Window() if render_mode == "human" else None
        frame_mode = None if render_mode is None else "rgb_array"
        self._env = SingleEnv(env_id, frame_mode, {"max_steps": max_cycles} | options)
        self._remove_dead_agents = remove_dead_agents
        self.render_mode = render_mode
        self.metadata = {
            "name": env_id,
            "render_modes": list(_RENDER_MODES),
            "render_fps": RENDER_FPS,
            "is_parallelizable": True,
        }
        spec = self._env.spec
        names = spec.agent_names or [f"agent_{index}" for index in range(spec.agents)]
        self._indices = {name: index for index, name in enumerate(names)}
        self.possible_agents = list(names)
        self.agents: list[str] = []
        self._agent_fields = [name for name, field in spec.obs.items() if field.per_agent]
        self._state_fields = [name for name in spec.obs if name not in self._agent_fields]
        self.observation_spaces = {
            agent: self._create_space(self._agent_fields, index)
            for agent, index in self._indices.items()
        }
        self._heads = {
            agent: spaces.create_head_spaces(spec, index) for agent, index in self._indices.items()
        }
        self.action_spaces = {
            agent: spaces.combine_spaces(heads) for agent, heads in self._heads.items()
        }
        if self._state_fields:
            self.state_space = self._create_space(self._state_fields)

    @property
    def alive_agents(self) -> list[str]:
        """The agents that are alive in the latest step, which may be an episode's final one."""
        alive = self._env.last_step.alive[0].tolist()
        return [agent for agent, index in self._indices.items() if alive[index]]

    def observation_space(self, agent: str) -> Space[Any]:
        """Return the agent's observation space."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        """Return the agent's action space, whose `sample` draws legal actions."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: object = None) -> tuple[ByAgent, ByAgent]:
        """Start an episode. `options` is ignored, since an env's options are fixed."""
        self.agents = self._select_agents(self._env.reset(seed))
        self._update_window()
        return self._build_observations(self.agents)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Apply each living agent's action. After the episode's end, return five empty dicts."""
        if self._env.ended:
            return {}, {}, {}, {}, {}
        step = self._apply_actions(actions)
        self._update_window()
        previous_agents = self.agents
        self.agents = [] if self._env.ended else self._select_agents(step)
        reported_agents = [*previous_agents, *self.agents]  # a hosted env can add agents
        indices = {agent: self._indices[agent] for agent in reported_agents}

        rewards = step.reward[0].tolist()
        terminated, truncated = self._get_flags(step)
        obs, infos = self._build_observations(list(indices))
        return (
            obs,
            {agent: rewards[index] for agent, index in indices.items()},
            {agent: terminated[index] for agent, index in indices.items()},
            {agent: truncated[index] for agent, index in indices.items()},
            infos,
        )

    def state(self) -> Any:
        """Return the observations that the agents share."""
        if not self._state_fields:
            raise NotImplementedError(
                f"{self._env.spec.env_id} has no state beside its observations"
            )
        get_observation = self._env.get_observation
        return spaces.unwrap_single({name: get_observation(name, 0) for name in self._state_fields})

    def render(self) -> Any:
        """Return the frame of the last observations, if `render_mode` is "rgb_array"."""
        self._update_window()
        return self._env.render() if self._window is None else None

    def close(self) -> None:
        """Release the simulator. `reset` reopens it."""
        self._env.close()
        if self._window is not None:
            self._window.close()

    def _update_window(self) -> None:
        if self._window is not None:
            self._window.show_frame(cast(Array, self._env.render()))

    def _apply_actions(self, actions: Mapping[str, Any]) -> Step:
        spec, alive_agents = self._env.spec, self.alive_agents
        if not isinstance(actions, Mapping):
            raise ActionError(f"actions must be a dict by agent, not {type(actions).__name__}")
        unknown_agents = actions.keys() - self._indices.keys()
        if unknown_agents:
            raise ActionError(f"there is no agent {min(map(str, unknown_agents))}")
        by_head = {
            head: list(rows[0])
            for head, rows in get_default_actions(spec, self._env.last_step).items()
        }
        for agent in alive_agents:
            if agent not in actions:
                raise ActionError(f"{agent} has no action")
            for head, action in spaces.to_action_dict(spec, actions[agent]).items():
                by_head[head][self._indices[agent]] = action
        try:
            return self._env.step(by_head)
        except ActionError:
            # The batch's message gives the batch's shapes. Valid steps skip this slower check.
            for agent in alive_agents:
                spaces.split_action(spec, self._heads[agent], actions[agent], f"{agent}'s action")
            raise

    def _ends_agents_individually(self, step: Step) -> bool:
        return self._remove_dead_agents or bool(step.agent_flags)

    def _select_agents(self, step: Step) -> list[str]:
        individually = self._ends_agents_individually(step)
        return self.alive_agents if individually else list(self._indices)

    def _get_flags(self, step: Step) -> tuple[list[bool], list[bool]]:
        if self._ends_agents_individually(step):
            terminated, truncated = step.get_agent_flags()
            return terminated[0].tolist(), truncated[0].tolist()
        agent_count = len(self._indices)
        return step.terminated.tolist() * agent_count, step.truncated.tolist() * agent_count

    def _create_space(self, names: list[str], agent_index: int = 0) -> Space[Any]:
        fields = self._env.spec.obs
        return spaces.combine_spaces(
            {name: spaces.create_field_space(fields[name], agent_index) for name in names}
        )

    def _build_observations(self, agents: list[str]) -> tuple[ByAgent, ByAgent]:
        env, obs, infos = self._env, {}, {}
        columns = {name: env.get_observation(name, _ALL_AGENTS) for name in self._agent_fields}
        observations = list(spaces.split_rows(columns))
        masks, episode_metrics = (
            spaces.select_masks(env.spec.get_masks(env.last_step), 0),
            env.get_episode_metrics(),
        )
        for agent in agents:
            index = self._indices[agent]
            agent_masks = {head: rows[index] for head, rows in masks.items()}
            obs[agent] = observations[index]
            infos[agent] = spaces.publish_masks(self._heads[agent], agent_masks) | episode_metrics
        return obs, infos


def parallel_env(env_id: str, **options: Any) -> TeamEnv:
    """Create a TeamEnv, from its keywords and those of `simyard.make` except `num_envs`."""
    return TeamEnv(env_id, **options)
