"""Every env through every interface, at three batch sizes, on configurations never tuned for."""

import gc
import multiprocessing
import resource
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch

import simyard
from benchmarks import interfaces
from benchmarks.compare import ROOT, format_rounded
from benchmarks.interfaces import SEED, Recording, ReplayCalls
from simyard.cli.supervisor import ServiceProcess

BATCH_SIZES = (1, 64, 4096)
MIN_ROUNDS, TIMED_SECONDS = 5, 0.4
RECORDED_SECONDS, MIN_STEPS, MAX_STEPS = 0.05, 4, 100
ENV_CONFIGS: list[tuple[str, dict[str, Any]]] = [
    ("snake", {"width": 9, "height": 7}),
    ("snake", {"width": 61, "height": 47}),
    ("battle/2m_vs_1z", {}),
    ("battle/zerg_20_vs_23", {}),
    ("capcoal", {"agents": 4, "tasks": 9}),
    ("capcoal", {"agents": 27, "tasks": 70}),
    ("delivcoal", {"agents": 3, "tasks": 5}),
    ("delivcoal", {"agents": 13, "tasks": 23}),
    ("moba/1v1", {}),
    ("moba/5v5", {}),
]
COLUMNS = ("gRPC", "Node.js", "Gymnasium", "SB3", "TorchRL", "PettingZoo", "SMAC")

Interface = Callable[[Recording], ReplayCalls]

_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload([__name__, "simyard.envs.remote.env"])


def get_supported_interfaces(spec: simyard.EnvSpec, env_count: int) -> dict[str, Interface]:
    """Return the interfaces that support `env_count` envs of `spec`, keyed by table column."""
    supported = {"gRPC": interfaces.replay_over_grpc, "Node.js": interfaces.replay_with_node}
    supported["TorchRL"] = interfaces.replay_with_torchrl
    if spec.agents == 1:
        vector = interfaces.replay_with_gymnasium_vector
        supported["Gymnasium"] = vector if env_count > 1 else interfaces.replay_with_gymnasium_env
        supported["SB3"] = interfaces.replay_with_sb3
    if env_count == 1:
        supported["PettingZoo"] = interfaces.replay_with_pettingzoo
    if env_count == 1 and spec.env_id.startswith("battle/"):
        supported["SMAC"] = interfaces.replay_with_smac
    return supported


def record_actions(
    env: simyard.VectorEnv,
    options: dict[str, Any],
    server_address: str,
    seconds: float = RECORDED_SECONDS,
) -> Recording:
    """Step `env` with random actions for about `seconds`, and return the recording."""
    env.reset(seed=SEED)
    actions, end = [], time.perf_counter() + seconds
    while len(actions) < MIN_STEPS or (len(actions) < MAX_STEPS and time.perf_counter() < end):
        sampled = env.sample_actions()
        env.step(sampled)
        actions.append(
            sampled if isinstance(sampled, dict) else dict.fromkeys(env.spec.heads, sampled)
        )
    return Recording(env.spec.env_id, options, env.num_envs, actions, server_address)


def measure_interface(interface: Interface, recording: Recording) -> tuple[float, float]:
    """Return the env steps per second of `interface`, and the peak growth of RSS in megabytes."""
    torch.set_num_threads(1)
    initial_rss, seconds = psutil.Process().memory_info().rss, []
    with contextmanager(interface)(recording) as (reset, replay):
        while len(seconds) <= MIN_ROUNDS or sum(seconds[1:]) < TIMED_SECONDS:
            reset()
            seconds.append(timeit.timeit(replay, "gc.enable()", number=1, globals={"gc": gc}))
    peak_rss = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    step_count = recording.env_count * len(recording.actions)
    return step_count / statistics.median(seconds[1:]), (peak_rss - initial_rss) / 1e6


def measure_in_subprocess(interface: Interface, recording: Recording) -> tuple[float, float]:
    """Call `measure_interface` in a new process, so that the peak RSS is its own."""
    with ProcessPoolExecutor(1, _FORKSERVER) as executor:
        return executor.submit(measure_interface, interface, recording).result()


def measure_fill_rate(byte_count: int) -> float:
    """Return how many times per second one core can zero `byte_count` bytes of resident memory."""
    buffer = np.ones(byte_count, np.uint8)
    return 1 / min(timeit.repeat(lambda: buffer.fill(0), number=1, repeat=5))


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each env configuration and batch size."""
    subprocess.run(["npm", "ci", "--silent"], cwd=ROOT / "clients/node", check=True)
    yield (
        "env",
        "batch size",
        "kB per step",
        "in process, env steps/s",
        "bandwidth used",
        *COLUMNS,
        "peak MB",
    )
    with ServiceProcess("serve", "--set=max_message_mb=1024") as server:
        for env_id, options in ENV_CONFIGS:
            for env_count in BATCH_SIZES:
                with simyard.make(env_id, num_envs=env_count, **options) as env:
                    recording = record_actions(env, options, server.address)
                step_bytes = env_count * sum(field.row_bytes for field in env.spec.step_fields)
                local_rate, local_peak_mb = measure_in_subprocess(
                    interfaces.replay_in_process, recording
                )
                supported = get_supported_interfaces(env.spec, env_count).items()
                results = {
                    name: measure_in_subprocess(interface, recording)
                    for name, interface in supported
                }
                yield (
                    " ".join([env_id, " x ".join(map(str, options.values()))]).strip(),
                    f"{env_count:,}",
                    format_rounded(step_bytes / 1e3),
                    f"**{format_rounded(local_rate)}**",
                    f"{local_rate / env_count / measure_fill_rate(step_bytes):.0%}",
                    *(
                        f"{results[name][0] / local_rate:.2g}" if name in results else ""
                        for name in COLUMNS
                    ),
                    f"{local_peak_mb:,.0f} to {max(peak for _, peak in results.values()):,.0f}",
                )
