"""The interface of SMAC and SMACv2, on battles. See docs/reference/smac-interface.md."""

from simyard.smac.base import CannotResetException, MultiAgentEnv
from simyard.smac.distributions import Distribution, get_distribution, register_distribution
from simyard.smac.env import StarCraft2Env
from simyard.smac.maps import get_map_params, get_smac_map_registry
from simyard.smac.queries import Direction
from simyard.smac.wrapper import StarCraftCapabilityEnvWrapper

__all__ = [
    "CannotResetException",
    "Direction",
    "Distribution",
    "MultiAgentEnv",
    "StarCraft2Env",
    "StarCraftCapabilityEnvWrapper",
    "get_distribution",
    "get_map_params",
    "get_smac_map_registry",
    "register_distribution",
]
