"""Replays the same recorded actions through each public interface.

Trajectories are deterministic, so the simulator does the same work under every interface, and no
time is spent on selecting actions. Each function yields a reset callable and a replay callable.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import simyard
from benchmarks.compare import ROOT
from simyard import gymnasium, pettingzoo, sb3, smac, torchrl
from simyard.adapters import spaces
from simyard.specs import Array

SEED = 20_270_102

type ReplayCalls = Iterator[tuple[Callable[[], object], Callable[[], object]]]


@dataclass(frozen=True)
class Recording:
    """Recorded actions, the env that they were sampled from, and an env server's address."""

    env_id: str
    options: dict[str, Any]
    env_count: int
    actions: list[dict[str, Array]]  # for each step, by head: [envs, agents]
    server_address: str

    def get_single_agent_actions(self, rows: int | slice) -> list[Any]:
        """Return each step's actions for the envs `rows` of a single-agent env."""
        return [
            spaces.unwrap_single({head: array[rows, 0] for head, array in step.items()})
            for step in self.actions
        ]


def replay_in_process(recording: Recording, address: str | None = None) -> ReplayCalls:
    """Replay through `simyard.make`, in process unless `address` is set."""
    actions = [spaces.unwrap_single(step) for step in recording.actions]
    with simyard.make(
        recording.env_id, num_envs=recording.env_count, address=address, **recording.options
    ) as env:
        yield lambda: env.reset(seed=SEED), lambda: all(map(env.step, actions))


def replay_over_grpc(recording: Recording) -> ReplayCalls:
    """Replay through the Python client of an env server."""
    yield from replay_in_process(recording, recording.server_address)


def replay_with_node(recording: Recording) -> ReplayCalls:
    """Replay through the Node.js client of an env server."""
    request = {"envId": recording.env_id, "numEnvs": recording.env_count}
    request["optionsJson"] = json.dumps(recording.options)
    with tempfile.TemporaryDirectory() as directory:
        actions = np.array([list(step.values()) for step in recording.actions], np.int32)
        path = Path(directory) / "actions"
        actions.tofile(path)
        arguments = recording.server_address, json.dumps(request), SEED, path, len(actions)
        command = ["node", ROOT / "benchmarks/replay.js", *map(str, arguments)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def send_command(line: bytes) -> None:
                assert process.stdin
                assert process.stdout
                process.stdin.write(line)
                process.stdin.flush()
                if not process.stdout.readline():
                    raise SystemExit("the Node.js client failed")

            yield lambda: send_command(b"reset\n"), lambda: send_command(b"play\n")


def replay_with_gymnasium_env(recording: Recording) -> ReplayCalls:
    """Replay through a single Gymnasium env."""

    def replay() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    actions = recording.get_single_agent_actions(0)
    with gymnasium.Env(recording.env_id, **recording.options) as env:
        yield lambda: env.reset(seed=SEED), replay


def replay_with_gymnasium_vector(recording: Recording) -> ReplayCalls:
    """Replay through a Gymnasium vector env, which resets an env in the step after its last."""

    def replay() -> None:
        step_indices, needs_reset = (
            np.zeros(recording.env_count, int),
            np.zeros(recording.env_count, bool),
        )
        for _ in recording.actions:
            outcome = env.step(
                spaces.unwrap_single(
                    {head: array[step_indices, env_indices] for head, array in recorded.items()}
                )
            )
            step_indices += ~needs_reset
            needs_reset = outcome[2] | outcome[3]

    env_indices = np.arange(recording.env_count)
    recorded = {
        head: np.array([step[head][:, 0] for step in recording.actions])
        for head in recording.actions[0]
    }
    with closing(
        gymnasium.Batch(recording.env_id, recording.env_count, **recording.options)
    ) as env:
        yield lambda: env.reset(seed=SEED), replay


def replay_with_sb3(recording: Recording) -> ReplayCalls:
    """Replay through a Stable-Baselines3 VecEnv."""
    actions = [np.hstack(list(step.values())) for step in recording.actions]
    actions = (
        actions
        if len(recording.actions[0]) > 1
        else recording.get_single_agent_actions(slice(None))
    )
    with closing(sb3.VecEnv(recording.env_id, recording.env_count, **recording.options)) as env:
        yield lambda: (env.seed(SEED), env.reset()), lambda: all(map(env.step, actions))


def replay_with_torchrl(recording: Recording) -> ReplayCalls:
    """Replay through a TorchRL env."""

    def reset() -> None:
        env.set_seed(SEED)
        state[0] = env.reset()

    def replay() -> None:
        for step in actions:
            for key, action in step.items():
                state[0].set(key, action)
            state[0] = env.step_and_maybe_reset(state[0])[1]

    with closing(torchrl.Env(recording.env_id, recording.env_count, **recording.options)) as env:
        (first_head, *other_heads), state = recording.actions[0], [None]
        keys = {key[-1] if other_heads else first_head: key for key in env.action_keys}
        actions = [
            {keys[head]: torch.from_numpy(array).squeeze(1) for head, array in step.items()}
            for step in recording.actions
        ]
        yield reset, replay


def replay_with_pettingzoo(recording: Recording) -> ReplayCalls:
    """Replay through a PettingZoo parallel env."""

    def replay() -> None:
        for step in actions:
            env.step(step)
            if not env.agents:
                env.reset()

    with closing(pettingzoo.parallel_env(recording.env_id, **recording.options)) as env:
        actions = [
            {
                agent: spaces.unwrap_single(
                    {head: array[0, agent_index] for head, array in step.items()}
                )
                for agent_index, agent in enumerate(env.possible_agents)
            }
            for step in recording.actions
        ]
        yield lambda: env.reset(seed=SEED), replay


def replay_with_smac(recording: Recording) -> ReplayCalls:
    """Replay through `StarCraft2Env`, with the calls that PyMARL's runner makes in each step."""

    def reset() -> None:
        envs[:] = [smac.StarCraft2Env(recording.env_id.removeprefix("battle/"), seed=SEED)]
        envs[0].reset()

    def replay() -> None:
        (env,) = envs
        for step in actions:
            env.get_obs(), env.get_state(), env.get_avail_actions()
            if env.step(step)[1]:
                env.reset()

    envs: list[smac.StarCraft2Env] = []
    actions = [spaces.unwrap_single(step)[0] for step in recording.actions]
    yield reset, replay
