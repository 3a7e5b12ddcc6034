"""Stable-Baselines3's PPO learns a small Snake.

python examples/trainers/with_sb3.py [--steps N] [--address HOST:PORT]
"""

import numpy as np
import typer
from stable_baselines3 import PPO

from simyard.sb3 import VecEnv


def train(steps: int = 200_000, address: str | None = None) -> list[float]:
    """Train for `steps` env steps, and return each episode's score."""
    scores = []

    def record_scores(variables: dict, _: dict) -> bool:
        scores.extend(info["score"] for info in variables["infos"] if "episode" in info)
        return True

    env = VecEnv("snake", num_envs=64, width=5, height=5, address=address)
    settings = {"n_steps": 32, "batch_size": 512, "n_epochs": 4, "learning_rate": 2e-3}
    PPO("MlpPolicy", env, gamma=0.9, seed=0, device="cpu", **settings).learn(steps, record_scores)
    env.close()
    print(f"mean score: {np.mean(scores[:100]):.2f} at first, {np.mean(scores[-100:]):.2f} at last")
    return scores


if __name__ == "__main__":
    typer.run(train)
