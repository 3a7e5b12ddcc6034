"""Soak test of one env server whose clients are killed, or suspended until their leases expire.

Each client is a process that steps a remote env and an identical local one, and compares every byte
of each reply.
"""

import logging
import multiprocessing
import os
import random
import signal
import statistics
import time
from collections.abc import Iterator, MutableSequence
from typing import NamedTuple

import psutil

import simyard
from benchmarks.forkserver import CONTEXT
from benchmarks.scraping import read_metric
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.remote.streams import TRANSPORT_VARIABLE

ENV_IDS = ("snake", "battle/3m")
MAX_STEPS_PER_POOL = 600  # some pools live long enough for a snapshot to replace their journal
# Indices of a client's shared counters. There is no lock, since a client may be killed holding it.
MATCHES, MISMATCHES, STOP = range(3)


class SoakConfig(NamedTuple):
    """The size and timing of a soak test."""

    client_count: int = 200
    seconds: float = 600
    lease_seconds: float = 10
    step_delay_seconds: float = 0.3  # mean delay between a client's steps
    fault_interval_seconds: float = 3


class SoakResult(NamedTuple):
    """The counters and the server's memory use from one soak test."""

    killed_count: int
    suspended_count: int
    match_count: int
    mismatch_count: int
    failed_count: int  # clients that exited with an error
    recovery_count: int
    expiry_count: int
    early_rss_mb: float
    late_rss_mb: float
    leaked_pool_count: int


def run_client(
    transport: str, address: str, seed: int, step_delay_seconds: float, counts: MutableSequence[int]
) -> None:
    """Step random pools until `counts[STOP]` is set, counting matching and mismatching replies."""
    os.environ[TRANSPORT_VARIABLE] = transport  # the fork server has an older environment
    logging.getLogger("simyard").setLevel(logging.ERROR)
    rng = random.Random(seed)
    while not counts[STOP]:
        pool_options = {"num_envs": rng.randint(1, 16), "seed": rng.getrandbits(32)}
        env_id = rng.choice(ENV_IDS)
        with simyard.make(env_id, address=address, **pool_options) as env:
            local_env = simyard.make(env_id, **pool_options)
            steps = env.reset(), local_env.reset()
            for _ in range(rng.randint(1, MAX_STEPS_PER_POOL)):
                actual, expected = (
                    [array.tobytes() for array in step.get_arrays()] for step in steps
                )
                counts[MATCHES if actual == expected else MISMATCHES] += 1
                if counts[STOP]:
                    break
                time.sleep(rng.uniform(0, 2 * step_delay_seconds))
                steps = env.step(env.sample_actions()), local_env.step(local_env.sample_actions())


class ClientGroup:
    """Starts the client processes and injects faults into them."""

    def __init__(self, address: str, config: SoakConfig) -> None:
        self._address, self._config = address, config
        self._rng = random.Random(0)
        self.counters: dict[multiprocessing.Process, MutableSequence[int]] = {}
        self.killed_clients: list[multiprocessing.Process] = []
        self.suspended_count = 0
        self._resume_times: dict[multiprocessing.Process, float] = {}  # monotonic clock

    def add_client(self) -> None:
        """Start one more client process."""
        counts = CONTEXT.RawArray("q", 3)
        arguments = self._address, len(self.counters), self._config.step_delay_seconds, counts
        transport = os.environ.get(TRANSPORT_VARIABLE, "")
        client = CONTEXT.Process(target=run_client, args=(transport, *arguments), daemon=True)
        client.start()
        self.counters[client] = counts

    def inject_fault(self) -> None:
        """Alternately kill and replace a client, or suspend one for 0.5 or 2 lease periods."""
        ready_clients = [client for client, counts in self.counters.items() if counts[MATCHES]]
        candidates = [
            client
            for client in ready_clients
            if client.is_alive() and client not in self._resume_times
        ]
        client = self._rng.choice(candidates)
        if len(self.killed_clients) < self.suspended_count:
            client.kill()
            client.join()
            self.killed_clients.append(client)
            self.add_client()
        else:
            os.kill(client.pid, signal.SIGSTOP)
            lease_count = 0.5 if self.suspended_count % 3 == 2 else 2
            self._resume_times[client] = time.monotonic() + lease_count * self._config.lease_seconds
            self.suspended_count += 1

    def resume_clients(self, until: float) -> None:
        """Resume the suspended clients that are due at or before the monotonic time `until`."""
        due_clients = [client for client, due in self._resume_times.items() if due <= until]
        for client in due_clients:
            os.kill(client.pid, signal.SIGCONT)
            del self._resume_times[client]

    def stop_clients(self) -> None:
        """Ask every client to stop, and kill those that have not exited after 60 seconds."""
        self.resume_clients(until=float("inf"))
        for counts in self.counters.values():
            counts[STOP] = 1
        deadline = time.monotonic() + 60
        for client in self.counters:
            client.join(max(deadline - time.monotonic(), 0))
            client.kill()


def run_soak(config: SoakConfig) -> SoakResult:
    """Run the soak test against a new env server."""

    def read_env_metric(name: str) -> int:
        return int(read_metric(server.metrics_url, f"simyard_env_{name}"))

    with ServiceProcess("serve", f"--set=lease_seconds={config.lease_seconds}") as server:
        group, rss_samples_mb = ClientGroup(server.address, config), []
        try:
            for _ in range(config.client_count):
                group.add_client()
            while not all(
                counts[MATCHES] or client.exitcode for client, counts in group.counters.items()
            ):
                time.sleep(0.1)
            end = time.monotonic() + config.seconds
            while time.monotonic() < end:
                group.inject_fault()
                time.sleep(config.fault_interval_seconds)
                group.resume_clients(until=time.monotonic())
                rss_samples_mb.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        finally:
            group.stop_clients()
        deadline = time.monotonic() + 2 * config.lease_seconds
        while read_env_metric("pools") and time.monotonic() < deadline:
            time.sleep(0.1)
        fifth = len(rss_samples_mb) // 5
        return SoakResult(
            len(group.killed_clients),
            group.suspended_count,
            *(
                sum(counts[kind] for counts in group.counters.values())
                for kind in (MATCHES, MISMATCHES)
            ),
            sum(
                client.exitcode != 0
                for client in group.counters
                if client not in group.killed_clients
            ),
            read_env_metric("recoveries_total"),
            read_env_metric("expiries_total"),
            statistics.median(rss_samples_mb[fifth : 2 * fifth]),
            statistics.median(rss_samples_mb[-fifth:]),
            read_env_metric("pools"),
        )


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each result of a full-size soak test."""
    config = SoakConfig()
    result = run_soak(config)
    yield f"{config.client_count} clients for {config.seconds / 60:g} minutes", "measured"
    yield "clients killed; suspended", f"{result.killed_count}; {result.suspended_count}"
    yield "expired leases; recoveries", f"{result.expiry_count}; {result.recovery_count}"
    replies = f"{result.mismatch_count} of {result.match_count + result.mismatch_count:,}"
    yield "replies that differ from the in-process env", replies
    yield "clients that got an error", f"{result.failed_count}"
    memory = f"{result.early_rss_mb:.0f} MB; {result.late_rss_mb:.0f} MB"
    yield "server memory in the second fifth of the run; in the last fifth", memory
    yield "pools still open at the end", f"{result.leaked_pool_count}"
