"""Snake in process, compared with Jumanji and EnvPool, and on two threads compared with one."""

from collections.abc import Iterator

from benchmarks.compare import Workload, build_header, compare_workloads

VIEWS = ("planes", "cells")
ENVPOOL_BOARD = {"width": 12, "height": 12}


def build_workload(view: str, env_count: int, threads: int = 1, **options: int) -> Workload:
    """Return the workload that steps simyard's Snake with random actions."""
    arguments = {"env_id": "snake", "num_envs": env_count, "view": view, "threads": threads}
    return Workload("workloads:run_random_actions", arguments | options, cores=threads)


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each view, batch size and thread count."""
    yield build_header()
    for view in VIEWS:
        for env_count in (1, 64, 1024, 4096):
            peer = Workload("peers.jumanji_snake:run_random_actions", {"envs": env_count}, cores=1)
            yield compare_workloads(
                f"{view}, batch of {env_count:,}",
                build_workload(view, env_count),
                "Jumanji",
                peer,
            )
    for env_count, threads in ((64, 1), (1024, 1), (4096, 1), (4096, 2)):
        arguments: dict[str, object] = {"envs": env_count, "threads": threads}
        yield compare_workloads(
            f"planes, 12 x 12, batch of {env_count:,}{', two threads' * (threads > 1)}",
            build_workload("planes", env_count, threads, **ENVPOOL_BOARD),
            "EnvPool",
            Workload("peers.envpool_envs:run_snake", arguments, cores=threads),
            seconds=0.2,
        )
    for view in VIEWS:
        for env_count in (1024, 4096, 16384):
            description = f"{view}, batch of {env_count:,}, two threads"
            yield compare_workloads(
                description,
                build_workload(view, env_count, 2),
                "one thread",
                build_workload(view, env_count),
            )
