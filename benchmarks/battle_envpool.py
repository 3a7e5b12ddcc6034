"""Battles in process against EnvPool's C++ SMAX, by map, batch size and thread count."""

import statistics
from collections.abc import Iterator

import simyard
from benchmarks.compare import (
    Workload,
    format_rounded,
    measure_rounds,
    wait_until_ready,
)
from benchmarks.workload_process import WorkloadGenerator

# Our map for each of EnvPool's. Its SMACv2 scenarios mix the three races.
MAP_NAMES = {
    name: name
    for name in (
        *("3m", "8m", "25m", "5m_vs_6m", "10m_vs_11m", "27m_vs_30m"),
        *("2s3z", "3s5z", "3s5z_vs_3s6z", "3s_vs_5z", "6h_vs_8z"),
    )
} | {
    "smacv2_5_units": "protoss_5_vs_5",
    "smacv2_10_units": "terran_10_vs_10",
    "smacv2_20_units": "zerg_20_vs_20",
}
# The thread count and the batch size of each ratio column.
CONFIGURATIONS = ((1, 64), (1, 512), (1, 4096), (2, 64), (2, 4096))
WARM_UP_ENV_COUNT, WARM_UP_STEP_COUNT = 64, 300
ROUND_SECONDS, ROUND_COUNT = 0.15, 3


def run_staggered_battles(name: str, envs: int, threads: int) -> WorkloadGenerator:
    """Step `envs` battles with random actions, starting from all phases of an episode.

    A large batch makes few steps in a round, and an episode's first steps are its cheapest. The
    batch therefore starts from copies of a small batch that has played several episodes.
    """
    with simyard.make(f"battle/{name}", num_envs=WARM_UP_ENV_COUNT) as env:
        env.reset()
        for _ in range(WARM_UP_STEP_COUNT):
            env.step(env.sample_actions())
        snapshot = env.snapshot()
    with simyard.make(f"battle/{name}", num_envs=envs, threads=threads) as env:
        env.restore(snapshot * (envs // WARM_UP_ENV_COUNT), seed=1)
        yield lambda: env.step(env.sample_actions()), envs


def measure_rates(peer_name: str, threads: int, envs: int) -> list[tuple[float, float]]:
    """Return simyard's and EnvPool's steps per second in each round."""
    arguments: dict[str, object] = {"name": peer_name, "envs": envs, "threads": threads}
    peer = Workload("peers.envpool_envs:run_smax", arguments, threads)
    workload = Workload(
        "battle_envpool:run_staggered_battles", arguments | {"name": MAP_NAMES[peer_name]}, threads
    )
    with workload.start_process() as process, peer.start_process() as peer_process:
        wait_until_ready([process, peer_process])
        return measure_rounds(process, peer_process, ROUND_SECONDS, ROUND_COUNT)


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each map."""
    yield (
        "map",
        "env steps/s, 64 envs",
        "EnvPool's env steps/s, 64 envs",
        *(
            f"ratio, {envs:,} envs{', two cores' * (threads > 1)}"
            for threads, envs in CONFIGURATIONS
        ),
        "simyard's speedup from two cores, 64 / 4,096 envs",
    )
    for peer_name, name in MAP_NAMES.items():
        rates, peer_rates, ratios = {}, {}, []
        for configuration in CONFIGURATIONS:
            rounds = measure_rates(peer_name, *configuration)
            rates[configuration] = statistics.median(rate for rate, _ in rounds)
            peer_rates[configuration] = statistics.median(peer_rate for _, peer_rate in rounds)
            ratios.append(statistics.median(rate / peer_rate for rate, peer_rate in rounds))
        yield (
            name,
            format_rounded(rates[1, 64]),
            format_rounded(peer_rates[1, 64]),
            *(f"{ratio:.2f}x" for ratio in ratios),
            " / ".join(f"{rates[2, envs] / rates[1, envs]:.2f}x" for envs in (64, 4096)),
        )
