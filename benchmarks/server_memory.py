"""An env server's resident memory."""

from collections.abc import Iterator

import psutil

import simyard
from simyard.cli.supervisor import ServiceProcess


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and the server's RSS when idle and under load."""

    def read_rss_mb() -> float:
        return psutil.Process(server.process.pid).memory_info().rss / 1e6

    yield "env server", "resident memory"
    with ServiceProcess("serve") as server:
        address, idle_mb = server.address, read_rss_mb()
        yield "idle", f"{idle_mb:.0f} MB"
        with simyard.make("snake", num_envs=4096, address=address) as env:
            env.reset()
            for _ in range(1000):
                env.step(env.sample_actions())
            yield "after 1,000 steps of 4,096 Snakes", f"{read_rss_mb():.0f} MB"
