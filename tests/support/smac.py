"""Configs and scripted play for the tests of `simyard.smac`."""

import zlib

import numpy as np

from simyard.smac import StarCraft2Env, StarCraftCapabilityEnvWrapper

# In the order of SMACv2's type columns.
RACE_UNITS = {
    "terran": ["marine", "marauder", "medivac"],
    "protoss": ["stalker", "zealot", "colossus"],
    "zerg": ["zergling", "hydralisk", "baneling"],
}
STOP = 1


def create_config(unit_types, ally_count=5, enemy_count=5, **entries):
    """Return a `capability_config` with equally weighted `unit_types` and random positions."""
    weights = [1 / len(unit_types)] * len(unit_types)
    team_gen = {"dist_type": "weighted_teams", "unit_types": unit_types, "weights": weights}
    return {
        "n_units": ally_count,
        "n_enemies": enemy_count,
        "team_gen": team_gen | {"observe": True},
        "start_positions": {"dist_type": "surrounded_and_reflect", "p": 0.5},
        **entries,
    }


def create_wrapper(race="protoss", entries=None, **arguments):
    """Return SMACv2's wrapper for 5 against 5, with further `entries` in its config."""
    config = create_config(RACE_UNITS[race], **entries or {})
    arguments = {"map_name": f"10gen_{race}", "capability_config": config, "seed": 0} | arguments
    return StarCraftCapabilityEnvWrapper(**arguments)


def place_units(
    allies, enemies, capabilities=None, race="terran", env_class=StarCraft2Env, **kwargs
):
    """Start an episode of SMACv2's env. Each unit is (name, x, y); `capabilities` maps to items."""
    capabilities = capabilities or {}
    sizes = {"n_units": len(allies), "n_enemies": len(enemies)}
    config = {"team_gen": sizes | {"observe": True}, "start_positions": {}}
    config |= {key: {"observe": True} for key in capabilities}
    env = env_class(f"10gen_{race}", capability_config=config, seed=0, **kwargs)
    episode_config = {key: {"item": item} for key, item in capabilities.items()} | {"team_gen": {}}
    for side, units in (("ally", allies), ("enemy", enemies)):
        episode_config["team_gen"][f"{side}_team"] = [name for name, *_ in units]
        episode_config[f"{side}_start_positions"] = {"item": [point for _, *point in units]}
    env.reset(episode_config)
    return env


def get_enemy_rows(env, observation):
    """Return the enemies' part of an observation: [enemies, features]."""
    count, width = env.get_obs_enemy_feats_size()
    start = env.get_obs_move_feats_size()
    return observation[start : start + count * width].reshape(count, width)


def select_last_available(env):
    """Return each agent's last available action, which is an attack if there is one."""
    return [int(np.flatnonzero(mask)[-1]) for mask in env.get_avail_actions()]


def select_idle(env):
    """Return stop for the living agents, and no-op for the dead."""
    return [mask.index(1) for mask in env.get_avail_actions()]


def finish_episode(env, policy=select_idle):
    """Play the running episode to its end, and return a checksum of all that the env shows."""
    checksum, is_done = 0, False
    while not is_done:
        reward, is_done, _ = env.step(policy(env))
        values = np.concatenate([*env.get_obs(), env.get_state(), [reward]])
        checksum = zlib.crc32(values.tobytes(), checksum)
    return checksum


def play_episodes(env, count=2, policy=select_idle):
    """Return the checksum of each of the next `count` episodes."""
    checksums = []
    for _ in range(count):
        env.reset()
        checksums.append(finish_episode(env, policy))
    return checksums
