"""A replacement for pysc2's game process, for programs that carry an edited copy of SMAC's class.

It implements the calls that SMAC and SMACv2 make, on the battle simulator.
"""

import copy
import math
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from simyard.errors import UsageError
from simyard.simulators.battle.scenario import FIRST_TARGET, NO_OP, NORTH, STOP
from simyard.smac.arguments import GAME_VERSION
from simyard.smac.attributes import GAME_BUILD
from simyard.smac.capabilities import SIDE_NAMES
from simyard.smac.env import StarCraft2Env
from simyard.smac.maps import get_map_params
from simyard.smac.queries import MOVE_VECTORS
from simyard.smac.units import (
    ATTACK_ABILITY,
    FIRST_ALLY_TYPE_ID,
    GAME_TYPE_IDS,
    HEAL_ABILITY,
    MOVE_ABILITY,
    SMACV2_UNIT_NAMES,
    STOP_ABILITY,
    Position,
)

STEP_MUL, MOVE_AMOUNT = 8, 2  # SMAC's defaults, which the game process is not told in advance
MAX_EPISODE_STEPS = 10_000  # The program applies its own limit.
POSITION_TOLERANCE = 1e-3  # in cells
MAX_PIXEL = 255
# A living unit may keep its last order, and may be sent to a target at any distance.
BATTLE_ARGUMENTS = {"smac_version": 1, "raw_actions": True, "far_targets": "chased"}
UNIT_NAMES = {type_id: name for name, type_id in GAME_TYPE_IDS.items()} | dict(
    enumerate(SMACV2_UNIT_NAMES, FIRST_ALLY_TYPE_ID)
)


class Message(SimpleNamespace):
    """Any message of s2clientprotocol. It has the fields that its constructor was given."""

    @property
    def player_setup(self) -> SimpleNamespace:
        """Accepts the players of a new game, which have no effect."""
        return SimpleNamespace(add=Message)


class UnitRecord(SimpleNamespace):
    """A mutable copy of a Unit."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # SMAC copies all units in each step, and the fields are immutable.


class Controller:
    """pysc2's RemoteController, for one of the battle's maps."""

    _env: StarCraft2Env

    def create_game(self, request: Message) -> None:
        """Load the map. One of SMAC's starts with its units, and one of SMACv2's with none."""
        self._map_name, self._seed = Path(request.local_map.map_path).stem, request.random_seed
        self._is_generated = "map_name" in get_map_params(self._map_name)
        battle_map = {"like": self._map_name, "limit": MAX_EPISODE_STEPS}
        self._create_env(**{} if self._is_generated else {"map": battle_map})
        self._actions: list[int] | None = None  # for the next step
        self._new_units: list[Message] = []
        self._is_clearing = self._has_units = False
        if not self._is_generated:
            self._start_episode(None)

    def join_game(self, request: Message) -> None:
        """Do nothing, since the map determines the races."""

    def game_info(self) -> Message:
        """Return the map's size, playable area, pathing grid and heights."""
        env = self._env

        def encode_image(values: Any) -> Message:
            pixels = np.flip(values, axis=1).T.round().astype(np.uint8)
            return Message(bits_per_pixel=8, data=pixels.tobytes())

        start = Message(
            map_size=Message(x=env.map_x, y=env.map_y),
            playable_area=Message(p0=env.map_play_area_min, p1=env.map_play_area_max),
            pathing_grid=encode_image(MAX_PIXEL * ~env.pathing_grid),
            terrain_height=encode_image(MAX_PIXEL * env.terrain_height),
        )
        return Message(start_raw=start)

    def data(self) -> Message:
        """Return the unit types, of which SMACv2 uses the count to find those of the allies."""
        return Message(units=range(FIRST_ALLY_TYPE_ID + len(SMACV2_UNIT_NAMES)))

    def observe(self) -> Message:
        """Return the living units."""
        units = [UnitRecord(**vars(unit)) for unit in self._list_living_units()]
        return Message(observation=Message(raw_data=Message(units=units)))

    def actions(self, request: Message) -> None:
        """Convert the allies' commands to the actions of the next step."""
        self._actions, masks = [NO_OP] * self._env.n_agents, self._env.get_avail_actions()
        for message in request.actions:
            command = message.action_raw.unit_command
            for tag in command.unit_tags:
                action = self._convert_command(command, self._env.agents[tag - 1].pos)
                if masks[tag - 1][action]:  # The game also ignores a command that is impossible.
                    self._actions[tag - 1] = action

    def debug(self, commands: Message | Iterable[Message]) -> None:
        """Queue the commands that kill all units, or that create units. Drawings are ignored."""
        command_list: Any = [commands] if isinstance(commands, Message) else commands
        for command in command_list:
            if hasattr(command, "create_unit"):
                self._new_units += [command.create_unit] * command.create_unit.quantity
            elif hasattr(command, "kill_unit"):
                if {unit.tag for unit in self._list_living_units()} - set(command.kill_unit.tag):
                    raise _create_unsupported_error("killing some units but not all")
                self._is_clearing = True

    def step(self, count: int = 1) -> None:
        """Apply the queued debug commands or else, over `count` game loops, the actions."""
        actions, self._actions = self._actions, None
        if self._is_clearing or self._new_units:
            self._is_clearing = self._has_units = False
            if self._new_units or not self._is_generated:
                self._start_episode(self._pop_episode_config())
        elif actions is not None:
            if count != STEP_MUL:
                raise _create_unsupported_error(f"a step_mul of {count}, which is not {STEP_MUL}")
            self._env.step(actions)

    def save_replay(self) -> StarCraft2Env:
        """Return the argument for `RunConfig.save_replay`."""
        return self._env

    def _create_env(self, **arguments: Any) -> None:
        self._env = StarCraft2Env(self._map_name, seed=self._seed, **BATTLE_ARGUMENTS, **arguments)

    def _start_episode(self, config: dict[str, Any] | None) -> None:
        self._env.reset(config)
        self._has_units = True

    def _list_living_units(self) -> list[Any]:
        units = [*self._env.agents.values(), *self._env.enemies.values()]
        return [unit for unit in units if unit.health and self._has_units]

    def _pop_episode_config(self) -> dict[str, Any] | None:
        """Return the config that places the new units, and resize the env's teams for them."""
        new_units, self._new_units = self._new_units, []
        if not new_units:
            return None
        if not self._is_generated:
            raise _create_unsupported_error(f"creating units on {self._map_name}")
        config: dict[str, Any] = {"team_gen": {}}
        for owner, side in enumerate(SIDE_NAMES, start=1):
            units = [unit for unit in new_units if unit.owner == owner]
            names = [UNIT_NAMES.get(unit.unit_type, unit.unit_type) for unit in units]
            config["team_gen"][f"{side}_team"] = names
            config[f"{side}_start_positions"] = {"item": [(u.pos.x, u.pos.y) for u in units]}
        ally_count, enemy_count = map(len, config["team_gen"].values())
        capabilities = {"n_units": ally_count, "n_enemies": enemy_count}
        if not capabilities.items() <= self._env.capability_config.items():
            self._create_env(
                capability_config=capabilities | {"team_gen": {}, "start_positions": {}}
            )
        return config

    def _convert_command(self, command: Message, position: Position) -> int:
        if command.ability_id == STOP_ABILITY:
            return STOP
        if command.ability_id == MOVE_ABILITY:
            goal = command.target_world_space_pos
            offset = (goal.x - position.x, goal.y - position.y)
            for action, vector in enumerate(MOVE_VECTORS, NORTH):
                if math.dist(offset, [MOVE_AMOUNT * each for each in vector]) < POSITION_TOLERANCE:
                    return action
            raise _create_unsupported_error(
                f"a move by ({offset[0]:.3g}, {offset[1]:.3g}), which is not {MOVE_AMOUNT} cells"
                " along an axis"
            )
        target_index = getattr(command, "target_unit_tag", 0) - 1  # the allies precede the enemies
        is_enemy = target_index >= self._env.n_agents
        if target_index < 0 or command.ability_id != (ATTACK_ABILITY if is_enemy else HEAL_ABILITY):
            raise _create_unsupported_error(f"the ability {command.ability_id} with this target")
        return int(FIRST_TARGET + target_index - is_enemy * self._env.n_agents)


class RunConfig:
    """pysc2's RunConfig. It starts no process, and every `version` is the battle's."""

    version = SimpleNamespace(game_version=GAME_VERSION, build_version=GAME_BUILD)

    def __init__(self, version: object = None) -> None:
        pass

    def start(self, **window_settings: object) -> SimpleNamespace:
        """Return a process that has a new `controller`."""
        return SimpleNamespace(controller=Controller(), close=lambda: None)

    def map_data(self, path: str) -> bytes:
        """Return no data, since the battle has its own maps."""
        return b""

    def save_replay(self, env: StarCraft2Env, replay_dir: str, prefix: str = "") -> str:
        """Write the last episode as a GIF, and return its path."""
        env.replay_dir, env.replay_prefix = replay_dir, prefix
        return str(env.save_replay())


class GameMap:
    """pysc2's Map. Programs subclass it to register SMAC's maps, which the battle already has."""

    def __init__(self, name: str = "") -> None:
        self.name, self.path = name, f"{name}.SC2Map"


def _create_unsupported_error(feature: str) -> UsageError:
    return UsageError(
        f"simyard's replacement for pysc2 does not support {feature}; subclass"
        " smac.env.StarCraft2Env instead of copying it"
    )
