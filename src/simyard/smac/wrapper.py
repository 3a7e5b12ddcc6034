"""SMACv2's wrapper, which draws each episode from the distributions of a `capability_config`."""

import copy
from collections.abc import Callable
from typing import Any, Self

from simyard.smac.base import MultiAgentEnv
from simyard.smac.env import StarCraft2Env
from simyard.specs import Array


class SmacV2Env(StarCraft2Env):
    """The class that `smacv2` names StarCraft2Env, which follows SMACv2 on SMAC's maps too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"smac_version": 2, **kwargs})


def _forward_method(name: str) -> Callable[..., Any]:
    """Create a method that calls the wrapped env's, and that a subclass can reach by `super()`."""

    def call_env_method(self: "StarCraftCapabilityEnvWrapper", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.env, name)(*args, **kwargs)

    call_env_method.__name__ = name
    call_env_method.__doc__ = getattr(StarCraft2Env, name).__doc__
    return call_env_method


class StarCraftCapabilityEnvWrapper(MultiAgentEnv):
    """Takes StarCraft2Env's arguments, and forwards every other attribute to that env, `env`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.env = SmacV2Env(*args, **kwargs)
        self.distribution_config = self.env.capability_config
        self.env_key_to_distribution_map = self.env.env_key_to_distribution_map

    def reset(self) -> tuple[list[Array], Array]:
        """Start an episode that `env_key_to_distribution_map` draws; return its obs and state."""
        self.env.env_key_to_distribution_map = self.env_key_to_distribution_map
        return self.env.reset()

    step = _forward_method("step")
    get_obs = _forward_method("get_obs")
    get_obs_agent = _forward_method("get_obs_agent")
    get_obs_size = _forward_method("get_obs_size")
    get_obs_feature_names = _forward_method("get_obs_feature_names")
    get_state = _forward_method("get_state")
    get_state_size = _forward_method("get_state_size")
    get_state_feature_names = _forward_method("get_state_feature_names")
    get_capabilities = _forward_method("get_capabilities")
    get_capabilities_agent = _forward_method("get_capabilities_agent")
    get_cap_size = _forward_method("get_cap_size")
    get_avail_actions = _forward_method("get_avail_actions")
    get_avail_agent_actions = _forward_method("get_avail_agent_actions")
    get_total_actions = _forward_method("get_total_actions")
    get_env_info = _forward_method("get_env_info")
    get_stats = _forward_method("get_stats")
    seed = _forward_method("seed")
    render = _forward_method("render")
    save_replay = _forward_method("save_replay")
    full_restart = _forward_method("full_restart")
    close = _forward_method("close")

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # unpickling looks these up before it sets `env`
            raise AttributeError(name)
        return getattr(self.env, name)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # a shallow copy would step the original's battle
