"""Win rates of the pretrained BiCNets with faults injected into their messages."""

from collections.abc import Iterator

from simyard.evaluation import EvalConfig, evaluate
from simyard.statistics.intervals import Estimate
from simyard.targets import PRETRAINED, list_pretrained_files, load_target

EVAL_CONFIG = EvalConfig(episodes=1000)
FAULTS = {
    "intact": {},
    "cut": {"messages": "cut"},
    "shuffled": {"messages": "shuffled"},
    "delayed by one step": {"message_delay": 1},
    "10% dropped": {"message_drop": 0.1},
    "50% dropped": {"message_drop": 0.5},
}


def list_bicnet_targets() -> list[str]:
    """Return the target names of the pretrained BiCNets."""
    return [PRETRAINED + name for name in list_pretrained_files() if name.startswith("bicnet-")]


def format_percentage(rate: Estimate) -> str:
    """Format `rate` and its confidence interval as percentages."""
    return f"{rate.mean:.1%} ({100 * rate.low:.1f} to {100 * rate.high:.1f})"


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header and one row for each of FAULTS."""
    yield "messages", *(f"`{target.removeprefix(PRETRAINED)}`" for target in list_bicnet_targets())
    for label, fault in FAULTS.items():
        results = (
            evaluate(load_target(target, None, fault), EVAL_CONFIG)
            for target in list_bicnet_targets()
        )
        yield label, *(format_percentage(result.metrics["won"]) for result in results)
