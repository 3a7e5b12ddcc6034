"""The job queue's overhead on an evaluation, and request latency with a long queue."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.chaos import iterate_backend_modes
from simyard.cli.supervisor import ServiceProcess
from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import load_target
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.service.client import EvaluatorClient

TARGET, LONG_EVAL_CONFIG = "pretrained/bicnet-2s3z", EvalConfig(episodes=16_384)
SHORT_REQUEST = Request(target="random", env="snake")
QUEUE_LENGTH, CALL_COUNT, LIST_LIMIT, ROUND_COUNT = 10_000, 200, 20, 2


def measure_seconds(call: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median duration of `call` in seconds, over `repeat_count` calls."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def format_row(
    description: str, seconds: float, baseline_name: str, baseline_seconds: float
) -> tuple[str, ...]:
    """Return a table row with both durations and their ratio."""
    duration, baseline_duration = (
        f"{value:.1f} s" if value > 1 else f"{1000 * value:.1f} ms"
        for value in (seconds, baseline_seconds)
    )
    ratio = f"**{seconds / baseline_seconds:.2f}x**"
    return description, duration, baseline_name, baseline_duration, ratio


def measure_job_overhead(mode: str, client: EvaluatorClient) -> tuple[str, ...]:
    """Compare a job on one worker with the same evaluation in process."""

    def evaluate_as_job(config: EvalConfig) -> None:
        *_, job = client.watch_job(client.submit_job(Request(target=TARGET, trial=config)).id)
        assert job.result_json, job.error

    def evaluate_in_process(config: EvalConfig) -> None:
        evaluate(load_target(TARGET, None, {}), config)

    for warm_up in (evaluate_as_job, evaluate_in_process):
        warm_up(EvalConfig())
    rounds = [
        [
            measure_seconds(partial(method, LONG_EVAL_CONFIG))
            for method in (evaluate_as_job, evaluate_in_process)
        ]
        for _ in range(ROUND_COUNT)
    ]
    seconds, baseline_seconds = map(statistics.median, zip(*rounds, strict=True))
    description = f"{mode}: a job on one worker"
    return format_row(description, seconds, "the same evaluation in process", baseline_seconds)


def measure_queue_latency(mode: str, client: EvaluatorClient) -> Iterator[tuple[str, ...]]:
    """Compare the latency of submitting and listing with a long queue and with an empty one."""
    calls = {
        "submitting": partial(client.submit_job, SHORT_REQUEST),
        "listing": partial(client.list_jobs, LIST_LIMIT),
    }
    baseline_seconds = {name: measure_seconds(call, CALL_COUNT) for name, call in calls.items()}
    measure_seconds(calls["submitting"], QUEUE_LENGTH - CALL_COUNT)
    for name, call in calls.items():
        description = f"{mode}: {name} with {QUEUE_LENGTH:,} queued"
        seconds = measure_seconds(call, CALL_COUNT)
        yield format_row(description, seconds, "an empty queue", baseline_seconds[name])


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and the rows of each backend mode."""
    torch.set_num_threads(1)  # the same as in a worker
    yield "workload", "time", "baseline", "baseline's time", "ratio"
    for mode, store, _ in iterate_backend_modes():
        start_evaluator = partial(ServiceProcess, "evaluator", f"--store={store}")
        with start_evaluator("--workers=1") as service, EvaluatorClient(service.address) as client:
            yield measure_job_overhead(mode, client)
        with start_evaluator("--workers=0") as service, EvaluatorClient(service.address) as client:
            yield from measure_queue_latency(mode, client)
