"""Stand-ins for pysc2 and the game, through which SMAC's and SMACv2's code reads a simyard battle.

The references run unmodified, `reset` and `step` included. Their controller plays no game:
it reports the units of the battle that `simyard.smac` has just played.
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from simyard.smac.units import GAME_TYPE_IDS

STUBBED_MODULES = (
    *("absl", "s2clientprotocol", "pysc2", "pysc2.lib", "pysc2.lib.units", "pysc2.maps"),
)
SMACV2_ALLY_TYPE_COUNT = 9


class Message(SimpleNamespace):
    """Stands for any protobuf message: it keeps the fields that it is given."""

    def __deepcopy__(self, _memo):
        return Message(**vars(self))  # the references modify no nested field


class MessageModule:
    """Stands for a module of protobuf classes."""

    def __getattr__(self, _name):
        return Message


def import_references(source_directory: Path):
    """Import both libraries with their dependencies stubbed, and return their `env` packages."""
    modules = {name: mock.Mock() for name in STUBBED_MODULES}
    modules["pysc2.maps"].lib.Map = object
    modules["pysc2.lib"].protocol = SimpleNamespace(
        ProtocolError=ConnectionError, ConnectionError=ConnectionError
    )
    type_ids = SimpleNamespace(**{name.title(): value for name, value in GAME_TYPE_IDS.items()})
    for race in ("Terran", "Protoss", "Zerg"):
        setattr(modules["pysc2.lib.units"], race, type_ids)
    for name in ("common_pb2", "sc2api_pb2", "raw_pb2", "debug_pb2"):
        setattr(modules["s2clientprotocol"], name, MessageModule())
    sys.modules.update(modules)
    sys.path[:0] = [str(source_directory / "smac"), str(source_directory / "smacv2")]
    import smac.env
    import smacv2.env

    return smac.env, smacv2.env


class Controller:
    """Answers a reference env's requests from `env`, and records its orders and its kills."""

    def __init__(self, env):
        self._env = env
        self.commands = []
        self.killed_tags = []

    def attach(self, reference):
        """Replace the methods of `reference` that start and restart the game."""
        reference._controller = self
        reference._launch = reference._restart = lambda: None
        for name in ("map_x", "map_y", "max_distance_x", "max_distance_y"):
            setattr(reference, name, getattr(self._env, name))
        reference.pathing_grid = np.array(self._env.pathing_grid)
        reference.terrain_height = np.array(self._env.terrain_height)

    def observe(self):
        """Report the living units, as the game does. Only the reference can sort the allies."""
        allies = reversed(self._env.agents.values())
        records = [*allies, *self._env.enemies.values()]
        units = [Message(**vars(unit)) for unit in records if unit.health > 0]
        return Message(observation=Message(raw_data=Message(units=units)))

    def data(self):
        """List the unit types, of which the last nine are the allies'."""
        return Message(units=range(self._env.baneling_id + SMACV2_ALLY_TYPE_COUNT))

    def actions(self, request):
        """Record a step's orders."""
        self.commands = [action.action_raw.unit_command for action in request.actions]

    def debug(self, commands):
        """Record the units that the reference kills. It also creates units and draws lines."""
        if isinstance(commands, list) and hasattr(commands[0], "kill_unit"):
            self.killed_tags = commands[0].kill_unit.tag

    def step(self, _loop_count):
        """Do nothing, since the battle has already advanced."""
