"""The Node.js client on the server's machine, against the same recorded actions in process."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import simyard
from benchmarks import interfaces
from benchmarks.compare import ROOT, ROUND_COUNT, build_header, format_comparison
from benchmarks.interface_matrix import record_actions
from simyard.cli.supervisor import ServiceProcess

RECORDED_SECONDS = 0.3
WARM_UP_ROUND_COUNT = 3  # for Node.js's compilers
# An env and its batch size.
CASES = (("battle/2s3z", 256), ("battle/2s3z", 1024), ("snake", 4096))


def measure_seconds(reset: Callable[[], object], replay: Callable[[], object]) -> float:
    """Return the duration of `replay`, after an untimed `reset`."""
    reset()
    start_time = time.perf_counter()
    replay()
    return time.perf_counter() - start_time


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and one row for each case, in env steps per second."""
    subprocess.run(["npm", "ci", "--silent"], cwd=ROOT / "clients/node", check=True)
    yield build_header()
    with ServiceProcess("serve") as server:
        for env_id, env_count in CASES:
            with simyard.make(env_id, num_envs=env_count) as env:
                recording = record_actions(env, {}, server.address, RECORDED_SECONDS)
            step_count = env_count * len(recording.actions)
            with (
                contextmanager(interfaces.replay_with_node)(recording) as node_calls,
                contextmanager(interfaces.replay_in_process)(recording) as local_calls,
            ):
                rounds = [
                    (
                        step_count / measure_seconds(*node_calls),
                        step_count / measure_seconds(*local_calls),
                    )
                    for _ in range(WARM_UP_ROUND_COUNT + ROUND_COUNT)
                ]
            description = f"{env_count:,} of `{env_id}` from Node.js"
            yield format_comparison(description, "in process", rounds[WARM_UP_ROUND_COUNT:])
