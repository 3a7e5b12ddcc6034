"""Training against an env server 10 ms away, as a fraction of the rate in process."""

from collections.abc import Iterator
from typing import Any

from benchmarks.compare import (
    Workload,
    build_header,
    format_comparison,
    measure_rounds,
    wait_until_ready,
)

ROUND_TRIP_SECONDS = 0.010
ROUND_SECONDS, ROUND_COUNT = 1.5, 3
# A description, a built-in recipe whose budget is in minutes, its overrides, and the values of
# `execution.hide_latency` to time.
CASES: tuple[tuple[str, str, dict[str, Any], tuple[bool | None, ...]], ...] = (
    ("4,096 Snakes", "snake-quick", {"num_envs": 4096, "rollout_steps": 32}, (False, None, True)),
    ("`bicnet` on 2s3z", "bicnet", {"env": "battle/2s3z"}, (None, True)),
)
LABELS = {False: "`hide_latency=false`", None: "by default", True: "`hide_latency=true`"}


def build_workload(
    name: str,
    overrides: dict[str, Any],
    round_trip_seconds: float | None = None,
    hide_latency: bool | None = None,
) -> Workload:
    """Return eager training with `threads=1`, in process if `round_trip_seconds` is None."""
    overrides = overrides | {"execution": {"compile": False, "hide_latency": hide_latency}}
    return Workload(
        "cluster:run_training",
        {"name": name, "overrides": overrides, "round_trip_seconds": round_trip_seconds},
    )


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and a row for each case and setting, in env steps per second."""
    yield build_header()
    for description, name, overrides, settings in CASES:
        with build_workload(name, overrides).start_process() as baseline:
            for hide_latency in settings:
                workload = build_workload(name, overrides, ROUND_TRIP_SECONDS, hide_latency)
                with workload.start_process() as process:
                    wait_until_ready([process, baseline])
                    rounds = measure_rounds(process, baseline, ROUND_SECONDS, ROUND_COUNT)
                label = f"{description}, {LABELS[hide_latency]}"
                yield format_comparison(label, "in process", rounds)
