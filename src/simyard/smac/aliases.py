"""The modules of SMAC, SMACv2 and their game client, as `python -m simyard.smac` provides them."""

import enum
import functools
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from simyard.smac import distributions, game
from simyard.smac.base import CannotResetException, MultiAgentEnv
from simyard.smac.env import StarCraft2Env
from simyard.smac.maps import GENERATED_MAPS, get_map_names, get_map_params, get_smac_map_registry
from simyard.smac.queries import Direction
from simyard.smac.units import ABILITY_IDS, DIFFICULTY_IDS, GAME_TYPE_IDS, RACE_IDS
from simyard.smac.wrapper import SmacV2Env, StarCraftCapabilityEnvWrapper

type Members = dict[str, Any]

# By package, the modules that importing it also imports, as in the originals.
IMPLICIT_IMPORTS = {"env": "starcraft2.starcraft2", "env.starcraft2": "maps.smac_maps"}
UNIT_NAMES_BY_RACE = {
    "Neutral": (),
    "Protoss": ("colossus", "stalker", "zealot"),
    "Terran": ("marauder", "marine", "medivac"),
    "Zerg": ("baneling", "hydralisk", "spine_crawler", "zergling"),
}


class AliasLoader(Loader):
    """Fills a module with the members that `create_members` returns."""

    def __init__(self, create_members: Callable[[], Members]) -> None:
        self._create_members = create_members

    def exec_module(self, module: ModuleType) -> None:
        """Set the members of `module`."""
        vars(module).update(self._create_members())
        implicit_import = IMPLICIT_IMPORTS.get(module.__name__.partition(".")[2])
        if implicit_import:
            __import__(f"{module.__name__}.{implicit_import}")


def find_alias_spec(name: str) -> ModuleSpec | None:
    """Return the spec of the module `name`, or None if it has no alias.

    A module without an alias, such as `smac.examples`, is found in the original package if that
    is on `sys.path`.
    """
    if name not in ALIASES:
        return None
    is_package = any(other.rpartition(".")[0] == name for other in ALIASES)
    spec = ModuleSpec(name, AliasLoader(ALIASES[name]), origin="simyard", is_package=is_package)
    if is_package:
        spec.submodule_search_locations = _find_original_directories(name)
    return spec


def _find_original_directories(name: str) -> list[str]:
    root, *subpackages = name.split(".")
    specs = filter(None, (PathFinder.find_spec(root, [entry]) for entry in sys.path))
    directories = [path for spec in specs for path in spec.submodule_search_locations or ()]
    # SMAC3's package is also named `smac`, but has no such directory.
    originals = [path for path in directories if Path(path, "env", "starcraft2").is_dir()]
    return [str(Path(path, *subpackages)) for path in originals[:1]]


def _create_registry_members(is_smacv2: bool) -> Members:
    registry = {}
    for name, params in get_smac_map_registry().items():
        if is_smacv2 and (name in GENERATED_MAPS or "map_name" not in params):
            registry[name] = {"map_name": name} | params
        elif "map_name" not in params:
            registry[name] = params
    return {"map_param_registry": registry, "get_smac_map_registry": lambda: registry}


def _create_pettingzoo_members(is_smacv2: bool) -> Members:
    from simyard.smac import pettingzoo  # an optional dependency

    if is_smacv2:
        create_env, create_parallel_env = pettingzoo.create_smacv2_env, pettingzoo.SmacV2ParallelEnv
        return {"env": create_env, "raw_env": create_env, "parallel_env": create_parallel_env}
    return {
        "env": pettingzoo.create_checked_env,
        "raw_env": pettingzoo.create_raw_env,
        "parallel_env": pettingzoo.SmacParallelEnv,
    }


def _list_aliases(root: str, is_smacv2: bool) -> dict[str, Callable[[], Members]]:
    classes: Members = {"MultiAgentEnv": MultiAgentEnv, "StarCraft2Env": StarCraft2Env}
    if is_smacv2:
        classes["StarCraft2Env"] = SmacV2Env
    env_members = classes | {
        "CannotResetException": CannotResetException,
        "Direction": Direction,
        "actions": ABILITY_IDS,
        "difficulties": DIFFICULTY_IDS,
        "get_map_params": get_map_params,
        "races": RACE_IDS,
    }
    if is_smacv2:
        classes["StarCraftCapabilityEnvWrapper"] = StarCraftCapabilityEnvWrapper
    aliases: dict[str, Callable[[], Members]] = {
        "": dict,
        ".env": classes.copy,
        ".env.multiagentenv": {"MultiAgentEnv": MultiAgentEnv}.copy,
        ".env.pettingzoo": dict,
        ".env.pettingzoo.StarCraft2PZEnv": functools.partial(_create_pettingzoo_members, is_smacv2),
        ".env.starcraft2": dict,
        ".env.starcraft2.maps": {"get_map_params": get_map_params}.copy,
        ".env.starcraft2.maps.smac_maps": functools.partial(_create_registry_members, is_smacv2),
        ".env.starcraft2.starcraft2": env_members.copy,
    }
    if is_smacv2:
        public = {name: value for name, value in vars(distributions).items() if name[0] != "_"}
        aliases[".env.starcraft2.distributions"] = public.copy
        aliases[".env.starcraft2.wrapper"] = (env_members | classes | public).copy
    return {root + suffix: create_members for suffix, create_members in aliases.items()}


def _get_message_class(name: str) -> type[game.Message]:
    """Return a message class or an enum value of s2clientprotocol. One class serves as all."""
    if name.startswith("_"):
        raise AttributeError(name)
    return game.Message


def _create_unit_enums() -> Members:
    members = {}
    for race, names in UNIT_NAMES_BY_RACE.items():
        type_ids = {name.title().replace("_", ""): GAME_TYPE_IDS[name] for name in names}
        members[race] = enum.IntEnum(race, type_ids, module="pysc2.lib.units")
    return members


def _list_game_aliases() -> dict[str, Callable[[], Members]]:
    # The simulator never loses a connection, so nothing raises these.
    errors = {name: type(name, (Exception,), {}) for name in ("ConnectionError", "ProtocolError")}
    maps = {
        "get": game.GameMap,
        "get_maps": lambda: {name: game.GameMap(name) for name in get_map_names()},
    }
    protocol_modules = ("common_pb2", "debug_pb2", "raw_pb2", "sc2api_pb2")
    return {
        **dict.fromkeys(("pysc2", "pysc2.lib", "s2clientprotocol"), dict),
        "pysc2.lib.protocol": errors.copy,
        "pysc2.lib.units": _create_unit_enums,
        "pysc2.maps": maps.copy,
        "pysc2.maps.lib": {"Map": game.GameMap}.copy,
        "pysc2.run_configs": {"get": game.RunConfig}.copy,
        **{
            f"s2clientprotocol.{name}": {"__getattr__": _get_message_class}.copy
            for name in protocol_modules
        },
    }


ALIASES = {
    **_list_aliases("smac", is_smacv2=False),
    **_list_aliases("smacv2", is_smacv2=True),
    **_list_game_aliases(),
}
