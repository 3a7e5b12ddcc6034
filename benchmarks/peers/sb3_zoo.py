"""Stable-Baselines3's PPO with RL Zoo's tuned settings and budgets.

`python benchmarks/peers/sb3_zoo.py DIRECTORY` trains every env with every seed, and writes one
JSON result per run. It skips the runs whose result exists.
"""

import json
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

SEEDS = (0, 1, 2)
TEST_EPISODE_COUNT = 100
TEST_SEED_OFFSET = 1_000_000
TORCH_THREADS = 1  # A second thread does not speed up these small networks.

# The values of hyperparams/ppo.yml in DLR-RM/rl-baselines3-zoo. `ppo` holds PPO's arguments.
ZOO_SETTINGS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {
        "steps": 100_000,
        "env_count": 8,
        "normalize": False,
        "ppo": {
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": LinearSchedule(1e-3, 0.0, 1.0),
            "clip_range": LinearSchedule(0.2, 0.0, 1.0),
        },
    },
    "Pendulum-v1": {
        "steps": 100_000,
        "env_count": 4,
        "normalize": False,
        "ppo": {
            "n_steps": 1024,
            "n_epochs": 10,
            "gamma": 0.9,
            "gae_lambda": 0.95,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    },
    "LunarLander-v3": {
        "steps": 1_000_000,
        "env_count": 16,
        "normalize": False,
        "ppo": {
            "n_steps": 1024,
            "batch_size": 64,
            "n_epochs": 4,
            "gamma": 0.999,
            "gae_lambda": 0.98,
            "ent_coef": 0.01,
        },
    },
    "HalfCheetah-v5": {
        "steps": 1_000_000,
        "env_count": 1,
        "normalize": True,
        "ppo": {
            "n_steps": 512,
            "batch_size": 64,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.92,
            "learning_rate": 2.0633e-05,
            "clip_range": 0.1,
            "ent_coef": 0.000401762,
            "vf_coef": 0.58096,
            "max_grad_norm": 0.8,
            "policy_kwargs": {
                "log_std_init": -2,
                "ortho_init": False,
                "activation_fn": torch.nn.ReLU,
                "net_arch": {"pi": [256, 256], "vf": [256, 256]},
            },
        },
    },
}


class CurveRecorder(BaseCallback):
    """Records the env steps, CPU seconds and mean recent training return after each rollout."""

    def __init__(self) -> None:
        super().__init__()
        self.curve: list[tuple[int, float, float]] = []
        self._start_cpu_seconds = time.process_time()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        if returns:
            cpu_seconds = time.process_time() - self._start_cpu_seconds
            self.curve.append((self.num_timesteps, cpu_seconds, float(np.mean(returns))))


def train_and_test(env_id: str, seed: int) -> dict[str, Any]:
    """Train for the Zoo's budget, then play greedy test episodes. Only the training is timed."""
    settings = ZOO_SETTINGS[env_id]
    env = make_vec_env(lambda: gymnasium.make(env_id), settings["env_count"], seed)
    test_env = make_vec_env(lambda: gymnasium.make(env_id), 20, TEST_SEED_OFFSET + 100 * seed)
    if settings["normalize"]:
        env = VecNormalize(env, gamma=settings["ppo"]["gamma"])
        test_env = VecNormalize(test_env, training=False, norm_reward=False)
        test_env.obs_rms = env.obs_rms
    model = stable_baselines3.PPO("MlpPolicy", env, seed=seed, device="cpu", **settings["ppo"])
    recorder = CurveRecorder()
    start_seconds, start_cpu_seconds = time.perf_counter(), time.process_time()
    model.learn(settings["steps"], recorder)
    seconds = time.perf_counter() - start_seconds
    cpu_seconds = time.process_time() - start_cpu_seconds
    test_return, _ = evaluate_policy(model, test_env, TEST_EPISODE_COUNT, deterministic=True)
    return {
        "env": env_id,
        "seed": seed,
        "version": stable_baselines3.__version__,
        "steps": model.num_timesteps,
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "return": float(test_return),
        "curve": recorder.curve,
    }


def run_missing(output_directory: Path) -> None:
    """Run each seed of each env that has no result in `output_directory`."""
    torch.set_num_threads(TORCH_THREADS)
    output_directory.mkdir(parents=True, exist_ok=True)
    # Every env gets a first result before any gets a second.
    runs = [*product(ZOO_SETTINGS, SEEDS[:1]), *product(ZOO_SETTINGS, SEEDS[1:])]
    for env_id, seed in runs:
        path = output_directory / f"{env_id}-seed-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(train_and_test(env_id, seed)))


if __name__ == "__main__":
    run_missing(Path(sys.argv[1]))
