"""Makespans of `simyard schedule` at its default budget, on all cores. It takes about 2.5 minutes.

SIMYARD_HETEROMRTA_FILE may name a JSON Lines file of HeteroMRTA's test instances. Each line has an
`instance` in the format of `simyard schedule`, and its published `ctas_d_makespan`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from simyard.scheduling.search import SearchConfig, search_schedule
from simyard.simulators.capcoal import dcmrta
from simyard.simulators.capcoal.instance import MAX_TASKS, Instance

PUBLISHED_DCMRTA_MAKESPAN = 34.83  # The best in Dai, Bidwai and Sartoretti (ICRA 2024).
MAX_HETEROMRTA_INSTANCES = 15  # Limits the suite's duration.
SKILL_COUNT, LARGE_AGENT_COUNT = 5, 50


def generate_species_instance(agent_count: int, task_count: int, seed: int) -> Instance:
    """Return an instance in which each of five species has its own depot and one skill."""
    rng = np.random.default_rng(seed)
    depots = rng.random((SKILL_COUNT, 2)).tolist()
    agents = [
        {"home": depots[species], "speed": dcmrta.SPEED, "skills": {f"s{species}": 1}}
        for species in np.arange(agent_count) % SKILL_COUNT
    ]
    tasks = [
        {
            "place": rng.random(2).tolist(),
            "duration": rng.random() * dcmrta.MAX_DURATION,
            "needs": {f"s{skill}": 1 for skill in range(SKILL_COUNT) if skill_mask >> skill & 1},
        }
        for skill_mask in rng.integers(1, 2**SKILL_COUNT, task_count)
    ]
    return Instance.parse({"agents": agents, "tasks": tasks}, "generated instance")


def measure_makespans(instances: Sequence[Instance]) -> tuple[float, float, float]:
    """Return the mean initial makespan, final makespan and seconds of the search."""
    start_time = time.monotonic()
    results = [search_schedule(instance, SearchConfig()) for instance in instances]
    return (
        fmean(result.initial_makespan for result in results),
        fmean(result.solution.makespan for result in results),
        (time.monotonic() - start_time) / len(instances),
    )


def measure_command(instance: Instance) -> tuple[float, float]:
    """Return the makespan and the seconds of a whole `simyard schedule` process."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "instance.json")
        path.write_text(instance.model_dump_json())
        start_time = time.monotonic()
        command = [sys.executable, "-m", "simyard", "schedule", str(path), "--json"]
        output = subprocess.check_output(command)
        return json.loads(output)["makespan"], time.monotonic() - start_time


def format_row(
    name: str, initial: float, final: float, seconds: float, published: str = ""
) -> tuple[str, ...]:
    """Return one row of the table."""
    return name, f"{initial:.2f}", f"**{final:.2f}**", published, f"{seconds:.2f}"


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each set of instances."""
    yield (
        "instances",
        "makespan of one auction",
        "makespan after search",
        "published makespan",
        "seconds per instance",
    )
    initial, final, seconds = measure_makespans(dcmrta.generate_instances())
    published = f"{PUBLISHED_DCMRTA_MAKESPAN} (attention policy)"
    yield format_row("DCMRTA's 50", initial, final, seconds, published)

    heteromrta_path = os.environ.get("SIMYARD_HETEROMRTA_FILE")
    if heteromrta_path:
        lines = Path(heteromrta_path).read_text().splitlines()[:MAX_HETEROMRTA_INSTANCES]
        records = [json.loads(line) for line in lines]
        instances = [Instance.parse(record["instance"], heteromrta_path) for record in records]
        initial, final, seconds = measure_makespans(instances)
        ctas_d_makespan = fmean(record["ctas_d_makespan"] for record in records)
        published = f"{ctas_d_makespan:.2f} (CTAS-D)"
        yield format_row(f"{len(records)} of HeteroMRTA's 50", initial, final, seconds, published)

    instance = generate_species_instance(LARGE_AGENT_COUNT, MAX_TASKS, seed=0)
    initial, final, seconds = measure_makespans([instance])
    name = f"{MAX_TASKS} tasks, {LARGE_AGENT_COUNT} agents, {SKILL_COUNT} skills"
    yield format_row(name, initial, final, seconds)
    yield format_row("the same, as a whole process", initial, *measure_command(instance))
