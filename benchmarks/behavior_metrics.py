"""Behavior metrics of each pretrained BiCNet, and of the best scripted policy on its map."""

from collections.abc import Iterator
from itertools import chain

from benchmarks.message_faults import EVAL_CONFIG, list_bicnet_targets
from simyard import simulators
from simyard.evaluation import evaluate
from simyard.statistics.intervals import Estimate, Evaluation
from simyard.targets import SCRIPTED, load_target

EXCLUDED_METRICS = ("return", "length", "score", "dead_enemies")


def evaluate_best_script(env_id: str) -> Evaluation:
    """Evaluate every battle script on `env_id`, and return the result with the highest win rate."""
    names = simulators.SIMULATORS["battle"].get_scripts()
    targets = (load_target(SCRIPTED + name, env_id, {"behaviours": True}) for name in names)
    results = (evaluate(target, EVAL_CONFIG) for target in targets)
    return max(
        results, key=lambda result: (result.metrics["won"].mean, result.metrics["score"].mean)
    )


def format_estimate(estimate: Estimate | None) -> str:
    """Format `estimate` as a mean and a half-width, or as "" if it has no interval."""
    if estimate is None or estimate.high is None:
        return ""
    half_width = max(estimate.high - estimate.mean, estimate.mean - estimate.low)
    digits = 2 if estimate.mean < 10 else 1
    return f"{estimate.mean:.{digits}f} ±{half_width:.{digits}f}"


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each behavior metric."""
    results = []
    for target in list_bicnet_targets():
        trained = evaluate(load_target(target, None, {"behaviours": True}), EVAL_CONFIG)
        results += [trained, evaluate_best_script(trained.env)]
    yield "metric", *(f"`{result.player.partition('/')[2]}`" for result in results)
    for name in dict.fromkeys(chain.from_iterable(result.metrics for result in results)):
        if name not in EXCLUDED_METRICS:
            yield f"`{name}`", *(format_estimate(result.metrics.get(name)) for result in results)
