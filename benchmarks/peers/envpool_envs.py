"""EnvPool's C++ ports of SMAX and of Jumanji's Snake. Sampling their actions is not timed."""

import time
from datetime import timedelta

import envpool
import numpy as np

from benchmarks.workload_process import WorkloadGenerator


def sample_legal_actions(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one uniformly random legal action for each row of `mask`."""
    return (rng.random(mask.shape, np.float32) * mask).argmax(axis=-1).astype(np.int32)


def run_smax(name: str, envs: int, threads: int) -> WorkloadGenerator:
    """Step `envs` copies of the map `name` against the heuristic enemy, with random actions."""
    env_id = f"JaxMARL/HeuristicEnemySMAX/{name}"
    env = envpool.make_gymnasium(env_id, num_envs=envs, num_threads=threads)
    rng, (_, info) = np.random.default_rng(0), env.reset()

    def step() -> timedelta:
        nonlocal info
        players = info["players"]
        actions = sample_legal_actions(players["action_mask"], rng)
        request = {
            "env_id": info["env_id"],
            "players": {"env_id": players["env_id"], "action": actions},
        }
        start = time.perf_counter()
        info = env.step(request)[-1]
        return timedelta(seconds=time.perf_counter() - start)

    yield step, envs


def run_snake(envs: int, threads: int) -> WorkloadGenerator:
    """Step `envs` Snakes with random legal actions. The board is fixed at 12 x 12 cells."""
    env = envpool.make_gymnasium("Jumanji/Snake-v1", num_envs=envs, num_threads=threads)
    rng, (obs, _) = np.random.default_rng(0), env.reset()

    def step() -> timedelta:
        nonlocal obs
        actions = sample_legal_actions(obs["action_mask"], rng)
        start = time.perf_counter()
        obs = env.step(actions)[0]
        return timedelta(seconds=time.perf_counter() - start)

    yield step, envs
