"""Runs one workload in its own process, and times it once for each line of standard input.

A workload is a generator function. It sets up, yields a callable to time and the number of env
steps in one call, and then cleans up. If the callable returns a timedelta, only that time counts.
"""

import json
import os
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

type WorkloadGenerator = Iterator[tuple[Callable[[], object], int]]


def measure_call_rate(call: Callable[[], object], seconds: float) -> float:
    """Repeat `call` for `seconds`, and return the calls per counted second."""
    call_count, counted_seconds, start = 0, 0.0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        result = call()
        call_count += 1
        if isinstance(result, timedelta):
            counted_seconds += result.total_seconds()
        del result  # The next call can then reuse its memory.
    return call_count / (counted_seconds or elapsed)


def main(name: str, arguments: str) -> None:
    """Time the workload `name`: read durations in seconds, and print steps per second for each."""
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # keeps library output out of the results
        with contextmanager(pkgutil.resolve_name(name))(**json.loads(arguments)) as (
            call,
            steps_per_call,
        ):
            call()  # warm-up: JIT compilation and caches
            for line in sys.stdin:
                rate = measure_call_rate(call, float(line)) * steps_per_call
                print(rate, file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
