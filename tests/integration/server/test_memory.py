"""The env server's memory estimate, compared with its resident set size (RSS)."""

from contextlib import ExitStack

import psutil
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.config.limits import MEGABYTE
from simyard.simulators.battle.memory import compute_path_table_bytes
from tests.support.env_contract import record_trajectory
from tests.support.programs import read_metric

OPEN_ROW, WALLED_ROW = "." * 64, "." * 30 + "####" + "." * 30
OBSTACLE_MAP = {
    "like": "3m",
    "terrain": "\n".join([OPEN_ROW] * 30 + [WALLED_ROW] + [OPEN_ROW] * 33),
}
CROWDED_MAP = {  # its state is much larger than its observations
    "limit": 50,
    "terrain": "\n".join([OPEN_ROW] * 64),
    "allies": [{"unit": "marine", "at": [5, 5]}],
    "enemies": [{"unit": "zergling", "count": 256, "at": [40, 40]}],
}
# Not in any pool's estimate: code pages, gRPC's threads and the allocator's arenas.
FIXED_GROWTH_BYTES = 4 * MEGABYTE


def measure_rss(server, warm_up_env_id=None):
    if warm_up_env_id:
        with simyard.make(warm_up_env_id, address=server.address) as env:
            record_trajectory(env, 1)
    return psutil.Process(server.process.pid).memory_info().rss


def test_path_tables_count_toward_max_memory_mb():
    with ServiceProcess("serve", "--set=max_memory_mb=50") as server, ExitStack() as envs:
        initial_rss = measure_rss(server, "battle/3m")
        for _ in range(2):  # each table takes 16 MB
            envs.enter_context(
                simyard.make("battle/custom", address=server.address, map=OBSTACLE_MAP)
            )
        envs.enter_context(simyard.make("battle/3m", num_envs=200, address=server.address))
        for _ in range(10):
            with pytest.raises(simyard.LimitError, match="max_memory_mb = 50"):
                simyard.make("battle/custom", address=server.address, map=OBSTACLE_MAP)
        assert 32 * MEGABYTE < measure_rss(server) - initial_rss < 50 * MEGABYTE
        envs.close()
        assert measure_rss(server) - initial_rss < 16 * MEGABYTE


@pytest.mark.parametrize(
    ("rows", "border", "expected_bytes"),
    [
        (["....", "....", "...."], 0, 0),
        (["####", "#^^#", "####"], 0, 0),
        (["#.^/", "#..#", "...."], 1, 0),
        (["....", ".#..", "...."], 0, 144),
        (["....", "////", "^^^^"], 0, 144),
    ],
)
def test_only_single_level_rectangle_has_no_path_table(rows, border, expected_bytes):
    assert compute_path_table_bytes(rows, border) == expected_bytes


@pytest.mark.parametrize(
    ("env_id", "options", "pool_count"),
    [
        ("battle/custom", {"map": CROWDED_MAP, "num_envs": 100}, 1),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("battle/custom", {"map": OBSTACLE_MAP}, 6),
                ("battle/3m", {"num_envs": 2000, "threads": 2}, 2),
                ("battle/3m", {}, 100),
                ("snake", {"num_envs": 10_000}, 1),
                ("snake", {"num_envs": 50, "width": 256, "height": 256}, 1),
                ("moba/1v1", {"num_envs": 1000}, 3),
                ("moba/5v5", {"num_envs": 200}, 1),
                ("capcoal", {"instances": "dcmrta"}, 10),
                ("capcoal", {"num_envs": 300, "agents": 1, "tasks": 200}, 1),
                ("delivcoal", {"num_envs": 500, "agents": 1, "tasks": 128}, 1),
            ]
        ),
    ],
)
def test_estimate_bounds_rss_within_a_factor_of_three(env_id, options, pool_count, transport):
    with ServiceProcess("serve") as server, ExitStack() as envs:
        initial_rss = measure_rss(server, env_id)
        for _ in range(pool_count):
            env = simyard.make(env_id, address=server.address, max_steps=2, **options)
            record_trajectory(envs.enter_context(env), 3)  # every episode ends in the same step
            env.restore(env.snapshot())
        rss_growth = measure_rss(server) - initial_rss
        estimate = read_metric(server.metrics_url, "simyard_env_memory_bytes")
    assert rss_growth - FIXED_GROWTH_BYTES < estimate < 3 * rss_growth
