"""The cost of one training step to each service, extrapolated to 1,000 cores."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.cluster import build_cpu_recipe
from benchmarks.scraping import read_metric
from simyard.cli.supervisor import ServiceProcess
from simyard.store import StorePath
from simyard_learner.training.trainer import Trainer

CPU_SECONDS, CORE_COUNT = 4.0, 1000
RECIPES = (("snake-quick", {}), ("bicnet", {"env": "battle/2s3z"}), ("hatt", {}))


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each of RECIPES."""
    yield (
        *("recipe", "learner µs per step", "env server µs per step", "bytes per step"),
        *("gradient size", "checkpoint size"),
        *("env server cores of 1,000", "env steps/s", "network traffic"),
    )
    for name, overrides in RECIPES:
        with ExitStack() as stack:
            server = stack.enter_context(ServiceProcess("serve"))
            recipe = build_cpu_recipe(name, overrides)
            trainer = Trainer(recipe, server.address, stack)
            trainer.run_update()
            before = _read_totals(trainer, server)
            while time.process_time() - before[1] < CPU_SECONDS:
                trainer.run_update()
            steps, *costs = (
                end - start
                for start, end in zip(before, _read_totals(trainer, server), strict=True)
            )
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "checkpoint"
            trainer.create_checkpoint().save(StorePath.from_location(path))
            checkpoint_bytes = path.stat().st_size
        learner_seconds, server_seconds, sent_bytes = (value / steps for value in costs)
        rate = CORE_COUNT / (learner_seconds + server_seconds)
        gradient_bytes = sum(weight.nbytes for weight in trainer.policy.parameters())
        yield (
            f"`{name}` on {recipe.env}",
            *(f"{1e6 * value:.3g}" for value in (learner_seconds, server_seconds)),
            f"{sent_bytes:,.0f}",
            *(f"{value / 1e6:.1f} MB" for value in (gradient_bytes, checkpoint_bytes)),
            f"{rate * server_seconds:.0f}",
            f"{rate / 1e6:.2g} million" if rate < 1e8 else f"{rate / 1e6:.0f} million",
            f"{rate * sent_bytes * 8 / 1e9:.0f} Gbit/s",
        )


def _read_totals(trainer: Trainer, server: ServiceProcess) -> tuple[float, ...]:
    """Return the cumulative env steps, learner CPU seconds, server CPU seconds and bytes sent."""
    sent_bytes = read_metric(server.metrics_url, "simyard_env_sent_bytes_total")
    server_seconds = sum(psutil.Process(server.process.pid).cpu_times()[:2])
    return trainer.steps, time.process_time(), server_seconds, sent_bytes
