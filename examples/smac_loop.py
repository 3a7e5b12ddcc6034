"""A SMAC program on simyard. Only the import differs from one that plays the real game."""

import numpy as np

from simyard.smac import StarCraft2Env

env = StarCraft2Env(map_name="2s3z", seed=0)
rng = np.random.default_rng(0)

for episode in range(5):
    env.reset()
    episode_return, terminated = 0.0, False
    while not terminated:
        actions = [rng.choice(np.flatnonzero(mask)) for mask in env.get_avail_actions()]
        reward, terminated, info = env.step(actions)
        episode_return += reward
    print(f"episode {episode}: return {episode_return:.2f}, {info['dead_enemies']} enemies dead")
env.close()
