"""SMAC's abstract env class, and errors that are also of the types that SMAC raises."""

from typing import Any

from simyard.errors import ActionError, OptionError


class CannotResetException(OptionError):
    """An `episode_config` does not describe an episode that the env can start."""


class UnavailableActionError(ActionError, AssertionError):
    """An action is masked or out of range. SMAC reports that with an AssertionError."""


class UnknownNameError(OptionError, KeyError):
    """A map or a distribution is not registered. SMAC reports that with a KeyError."""

    __str__ = OptionError.__str__  # KeyError would quote the message


class MultiAgentEnv:
    """The interface that PyMARL-style trainers expect. A subclass overrides what it supports."""

    n_agents: int
    episode_limit: int

    def reset(self) -> Any:
        """Start an episode, and return the observations and the state."""
        raise NotImplementedError

    def step(self, actions: Any) -> Any:
        """Apply one action for each agent, and return the reward, the done flag and the info."""
        raise NotImplementedError

    def get_obs(self) -> Any:
        """Return a list with each agent's observation."""
        raise NotImplementedError

    def get_obs_agent(self, agent_id: int) -> Any:
        """Return one agent's observation."""
        raise NotImplementedError

    def get_obs_size(self) -> int:
        """Return the length of an observation."""
        raise NotImplementedError

    def get_state(self) -> Any:
        """Return the global state."""
        raise NotImplementedError

    def get_state_size(self) -> int:
        """Return the length of the global state."""
        raise NotImplementedError

    def get_capabilities(self) -> Any:
        """Return all agents' capability vectors, concatenated."""
        raise NotImplementedError

    def get_capabilities_agent(self, agent_id: int) -> Any:
        """Return one agent's capability vector."""
        raise NotImplementedError

    def get_cap_size(self) -> int:
        """Return the length of a capability vector."""
        raise NotImplementedError

    def get_avail_actions(self) -> Any:
        """Return a list with each agent's action mask."""
        raise NotImplementedError

    def get_avail_agent_actions(self, agent_id: int) -> Any:
        """Return one agent's action mask."""
        raise NotImplementedError

    def get_total_actions(self) -> int:
        """Return the size of the action space."""
        raise NotImplementedError

    def get_env_info(self) -> dict[str, Any]:
        """Return the sizes that a trainer needs to allocate its networks and buffers."""
        return {
            "state_shape": self.get_state_size(),
            "obs_shape": self.get_obs_size(),
            "n_actions": self.get_total_actions(),
            "n_agents": self.n_agents,
            "episode_limit": self.episode_limit,
        }

    def seed(self) -> Any:
        """Return the seed."""
        raise NotImplementedError

    def render(self) -> Any:
        """Render the current state."""
        raise NotImplementedError

    def save_replay(self) -> Any:
        """Write a replay file."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the env's resources."""
        raise NotImplementedError
