"""OpenEnv's server and client over a WebSocket, with an env that costs nothing.

OpenEnv has no batches and no arrays. This uses the fastest forms that it allows: one message for a
whole batch, observations in base64, asynchronous steps on both sides, and no compression.
"""

import asyncio
import base64
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import uvicorn
from openenv.core import GenericEnvClient
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

from benchmarks.workload_process import WorkloadGenerator

STEPS_PER_CALL = 10  # so that entering the event loop adds little
STARTUP_TIMEOUT_SECONDS = 120


class BatchAction(Action):
    """One action for each agent of each env."""

    actions: list[int]


class BatchObservation(Observation):
    """The observations of all envs, in base64."""

    data: str


class ConstantEnvironment(Environment):
    """Replies to every step with the same observation."""

    def __init__(self, obs: np.ndarray) -> None:
        super().__init__()
        self._obs = obs

    def reset(self, seed: int | None = None, episode_id: str | None = None) -> BatchObservation:
        """Return a newly encoded observation."""
        return BatchObservation(data=base64.b64encode(self._obs).decode())

    def step(self, action: BatchAction) -> BatchObservation:
        """Return a newly encoded observation."""
        return self.reset()

    async def step_async(self, action: BatchAction) -> BatchObservation:
        """Step in the event loop. Without this method, the server hands each step to a thread."""
        return self.step(action)

    @property
    def state(self) -> State:
        """An empty state."""
        return State()


def run_steps(
    num_envs: int, value_count: int, dtype: str, agents: int = 1, batches: int = 1
) -> WorkloadGenerator:
    """Step one batch on a server in another process. `batches` must be 1."""
    assert batches == 1
    command = [sys.executable, "-m", __name__, str(num_envs), str(value_count), dtype]
    actions = np.ones(num_envs * agents, np.int32)

    async def take_steps() -> None:
        for _ in range(STEPS_PER_CALL):
            result = await client.step({"actions": actions.tolist()})
            np.frombuffer(base64.b64decode(result.observation["data"]), dtype)

    async def connect() -> None:
        await client.connect()
        await client.reset()

    async def close() -> None:
        await client.close()

    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = stack.enter_context(subprocess.Popen(command, **pipes))
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        client = GenericEnvClient(base_url=url, connect_timeout_s=STARTUP_TIMEOUT_SECONDS)
        runner = stack.enter_context(asyncio.Runner())
        runner.run(connect())
        stack.callback(lambda: runner.run(close()))
        loop = runner.get_loop()
        yield lambda: loop.run_until_complete(take_steps()), num_envs * STEPS_PER_CALL


if __name__ == "__main__":
    constant_obs = np.ones((int(sys.argv[1]), int(sys.argv[2])), sys.argv[3])
    app = create_fastapi_app(
        lambda: ConstantEnvironment(constant_obs), BatchAction, BatchObservation
    )
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
    config = uvicorn.Config(app, log_level="error", ws_per_message_deflate=False)
    uvicorn.Server(config).run([listener])
