"""The replacement for pysc2, driven as an edited copy of SMAC's class drives the game."""

import importlib
from types import SimpleNamespace

import pytest

from simyard.errors import UsageError
from simyard.smac import StarCraft2Env

MOVE, ATTACK = 16, 23


@pytest.fixture
def client(aliased_packages):
    names = {"maps": "pysc2.maps", "run_configs": "pysc2.run_configs", "units": "pysc2.lib.units"}
    names["messages"] = "s2clientprotocol.sc2api_pb2"
    return SimpleNamespace(**{key: importlib.import_module(name) for key, name in names.items()})


def launch_game(client, map_name):
    controller = client.run_configs.get(version=None).start(want_rgb=False).controller
    local_map = client.messages.LocalMap(map_path=client.maps.get(map_name).path)
    request = client.messages.RequestCreateGame(local_map=local_map, random_seed=3)
    request.player_setup.add(type=client.messages.Participant)
    controller.create_game(request)
    return controller


def list_units(controller):
    return controller.observe().observation.raw_data.units


def send_commands(controller, commands, loop_count=8):
    commands = [SimpleNamespace(unit_command=SimpleNamespace(**fields)) for fields in commands]
    actions = [SimpleNamespace(action_raw=command) for command in commands]
    controller.actions(SimpleNamespace(actions=actions))
    controller.step(loop_count)


def create_move(unit, distance=2):
    goal = SimpleNamespace(x=unit.pos.x + distance, y=unit.pos.y)
    return {"ability_id": MOVE, "unit_tags": [unit.tag], "target_world_space_pos": goal}


def kill_units(controller, units):
    tags = [unit.tag for unit in units]
    controller.debug([SimpleNamespace(kill_unit=SimpleNamespace(tag=tags))])
    controller.step(2)


def test_commands_play_like_smac_actions(client):
    controller, env = launch_game(client, "3m"), StarCraft2Env("3m", seed=3)
    env.reset()
    is_done = False
    while not is_done:
        actions, commands = [0] * 3, []
        for unit in filter(lambda unit: unit.owner == 1, list_units(controller)):
            mask = env.get_avail_agent_actions(unit.tag - 1)
            actions[unit.tag - 1] = action = mask.index(1, 6) if any(mask[6:]) else 4
            attack = {"ability_id": ATTACK, "unit_tags": [unit.tag], "target_unit_tag": action - 2}
            commands.append(attack if action >= 6 else create_move(unit))
        send_commands(controller, commands)
        is_done = env.step(actions)[1]
        expected = [unit for unit in (*env.agents.values(), *env.enemies.values()) if unit.health]
        assert list(map(vars, list_units(controller))) == list(map(vars, expected))
    kill_units(controller, list_units(controller))
    assert [unit.health for unit in list_units(controller)] == [45] * 6


def test_generated_map_has_the_created_units(client):
    controller = launch_game(client, "10gen_terran")
    marine_id = len(controller.data().units) - 5
    requests = [(marine_id, 1, 8, 2), (client.units.Terran.Marauder, 2, 24, 1)]
    for _ in range(2):
        assert list_units(controller) == []
        for unit_type, owner, x, quantity in requests:
            position = SimpleNamespace(x=x, y=16)
            unit = SimpleNamespace(
                unit_type=unit_type, owner=owner, pos=position, quantity=quantity
            )
            controller.debug([SimpleNamespace(create_unit=unit)])
        controller.step(1)
        units = list_units(controller)
        assert [(unit.unit_type, unit.pos.x > 16) for unit in units] == [
            *[(marine_id, False)] * 2,
            (51, True),
        ]
        kill_units(controller, units)


def test_unsupported_requests_are_refused(client):
    controller = launch_game(client, "3m")
    unit = list_units(controller)[0]
    with pytest.raises(UsageError, match="step_mul of 4"):
        send_commands(controller, [], loop_count=4)
    with pytest.raises(UsageError, match=r"move by \(1, 0\)"):
        send_commands(controller, [create_move(unit, 1)])
    with pytest.raises(UsageError, match="killing some"):
        kill_units(controller, [unit])
