"""Long-lived streams rebalance to a new replica behind a load balancer, and lose no step."""

from contextlib import ExitStack

import simyard
from simyard.cli.supervisor import ServiceProcess
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.programs import read_metric, wait_until
from tests.support.servers import start_proxy


def test_pools_rebalance_across_replicas_without_losing_steps():
    with ExitStack() as stack:
        old_server, new_server = (
            stack.enter_context(ServiceProcess("serve", "--set=spread_seconds=0.2"))
            for _ in range(2)
        )
        load_balancer = stack.enter_context(start_proxy(old_server.address))
        envs = [
            stack.enter_context(
                simyard.make("snake", num_envs=4, seed=seed, address=load_balancer.address)
            )
            for seed in range(2)
        ]
        digests_by_env = [[compute_digest(env.reset())] for env in envs]
        load_balancer.backends = old_server.address, new_server.address

        def step_and_check_balance():
            for env, digests in zip(envs, digests_by_env, strict=True):
                digests.extend(map(compute_digest, step_randomly(env, 1)))
            return [
                read_metric(server.metrics_url, "simyard_env_pools")
                for server in (old_server, new_server)
            ] == [1, 1]

        wait_until(step_and_check_balance)
    for seed, digests in enumerate(digests_by_env):
        assert digests == record_trajectory(
            simyard.make("snake", num_envs=4, seed=seed), len(digests) - 1
        )
