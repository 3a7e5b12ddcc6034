"""Soak test that kills the env server during training, and compares with a run in process."""

import random
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

from benchmarks import forkserver
from benchmarks.scraping import read_metric
from simyard_learner.config import run_config
from simyard_learner.config.recipe import Recipe, apply_overrides
from simyard_learner.training.trainer import Trainer

KILL_COUNT = 100
HOST = "127.0.0.1"
POLL_SECONDS = 0.02
# Counted from the learner's reconnection. The shortest uptimes end during its journal replay.
MAX_UPTIME_SECONDS = 1.0
RECIPE_OVERRIDES = {
    "device": "cpu",
    "threads": 1,
    "num_envs": 64,
    "rollout_steps": 64,
    "steps": 10**9,
}


class SoakResult(NamedTuple):
    """The length of the run, and how many checkpoint tensors differ from the reference run's."""

    update_count: int
    step_count: int
    tensor_count: int  # weights, optimizer state, env snapshots and RNG states
    mismatch_count: int


class ForkedEnvServer:
    """An env server at fixed ports, started from the fork server so that restarts are fast."""

    def __init__(self) -> None:
        with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
            port, self._metrics_port = first.getsockname()[1], second.getsockname()[1]
        self.address = f"{HOST}:{port}"
        self.start()

    def start(self) -> None:
        """Start the server, and wait until it serves metrics."""
        self._process = forkserver.CONTEXT.Process(
            target=forkserver.run_env_server, args=(self.address, self._metrics_port)
        )
        self._process.start()
        while self.read_pool_count() is None:
            time.sleep(POLL_SECONDS)

    def read_pool_count(self) -> float | None:
        """Return the number of open pools, or None while the server is starting."""
        if not self._process.is_alive():
            raise RuntimeError("the env server exited unexpectedly")
        with suppress(OSError):
            return read_metric(f"http://{HOST}:{self._metrics_port}/metrics", "simyard_env_pools")
        return None

    def kill(self) -> None:
        """Kill the server with SIGKILL."""
        self._process.kill()
        self._process.join()


def kill_repeatedly(server: ForkedEnvServer, kill_count: int, cancelled: threading.Event) -> None:
    """Kill and restart `server` `kill_count` times, each after the learner has reconnected."""
    rng = random.Random(0)
    for _ in range(kill_count):
        while not server.read_pool_count():
            if cancelled.wait(POLL_SECONDS):
                return
        time.sleep(rng.uniform(0, MAX_UPTIME_SECONDS))
        server.kill()
        server.start()


def run_soak(kill_count: int) -> SoakResult:
    """Train through `kill_count` kills, and compare the final checkpoint with a local run's."""
    server, cancelled = ForkedEnvServer(), threading.Event()
    with ExitStack() as resources:
        resources.callback(server.kill)
        trainer = _create_trainer(server.address, resources)
        executor = resources.enter_context(ThreadPoolExecutor(1))
        kill_future = executor.submit(kill_repeatedly, server, kill_count, cancelled)
        resources.callback(kill_future.result)
        resources.callback(cancelled.set)
        while not kill_future.done():
            trainer.run_update()
        trainer.run_update()
        actual_state = _get_tensor_bytes(trainer)

    with ExitStack() as resources:
        reference = _create_trainer(None, resources)
        for _ in range(trainer.update):
            reference.run_update()
        mismatch_count = sum(
            data != actual_state[name] for name, data in _get_tensor_bytes(reference).items()
        )
    return SoakResult(trainer.update, trainer.steps, len(actual_state), mismatch_count)


def _create_trainer(address: str | None, resources: ExitStack) -> Trainer:
    values = apply_overrides(run_config.load_builtin_recipe("snake-quick").values, RECIPE_OVERRIDES)
    return Trainer(Recipe.parse(values, "the soak"), address, resources)


def _get_tensor_bytes(trainer: Trainer) -> dict[str, bytes]:
    return {
        name: tensor.numpy().tobytes()
        for name, tensor in trainer.create_checkpoint().tensors.items()
    }


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and the row of a full-size soak test."""
    yield "server kills", "updates", "env steps", "tensors that differ"
    update_count, step_count, tensor_count, mismatch_count = run_soak(KILL_COUNT)
    yield (
        f"{KILL_COUNT}",
        f"{update_count:,}",
        f"{step_count:,}",
        f"{mismatch_count} of {tensor_count}",
    )
