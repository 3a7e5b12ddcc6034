"""The reference of every metric, from the declarations beside the code that computes it."""

from collections.abc import Iterator, Mapping

from docsite.reference.markup import escape_text, format_code, format_table
from simyard.metrics import EPISODE_METRICS, Metric, get_declared_metrics
from simyard.policies.bicnet.paper import PaperBicnetPolicy
from simyard.policies.bicnet.policy import BicnetPolicy
from simyard.policies.snake.base import SnakePolicy
from simyard.simulators import SIMULATORS
from simyard_evaluator.reports.metrics import METRICS as REPORT_METRICS
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.training.metric_definitions import LOOP_METRICS

INTRODUCTION = """\
A metric whose unit is % is stored as a fraction from 0 to 1, and reports display it as a
percentage. A `*` in a name stands for any text."""
EPISODE_INTRODUCTION = """\
An env returns these in `Step.episodes` when an episode ends, and an evaluation estimates their
means. A metric is NaN in an episode for which it is undefined, and its mean is over the other
episodes. In a run's curves, `episodes/NAME` is the mean over training episodes. TensorBoard also
has `test/NAME` for test episodes, and `selection/NAME` for the evaluator's scores."""
SIMULATOR_NOTES = {
    "battle": "The metrics from `survival` on require the option `behaviours=true`.",
    "moba": "Each mode has some of these metrics, which `simyard envs moba/MODE` lists.",
    "snake": "The metrics of how a game ended require the option `diagnostics=true`.",
}
# A policy's class is known only once it is built for an env, so the registry cannot list these.
POLICY_CLASSES = {
    "BiCNet": BicnetPolicy,
    "BiCNet in the paper's form": PaperBicnetPolicy,
    "Snake policies": SnakePolicy,
}


def iter_blocks() -> Iterator[str]:
    """Yield the metrics of episodes, of training and of reports."""
    yield "# Metrics"
    yield INTRODUCTION
    yield "## Episode metrics"
    yield EPISODE_INTRODUCTION
    yield from _iter_section(
        "Common metrics", EPISODE_METRICS, "Every env has `return` and `length`."
    )
    for name, simulator in SIMULATORS.items():
        yield from _iter_section(name, get_declared_metrics(simulator), SIMULATOR_NOTES.get(name))
    yield "## Training metrics"
    yield "These are the keys of a run's `history.json` and the tags in TensorBoard."
    yield from _iter_section("Training loop", LOOP_METRICS)
    for name, algorithm_class in ALGORITHMS.items():
        metrics = get_declared_metrics(algorithm_class)
        yield from _iter_section(f"The algorithm {name}", metrics, prefix="loss/")
    for title, policy_class in POLICY_CLASSES.items():
        yield from _iter_section(title, get_declared_metrics(policy_class), prefix="policy/")
    yield "## Metrics that reports compute"
    yield _format_metrics(REPORT_METRICS)


def _iter_section(
    title: str, metrics: Mapping[str, Metric], note: str | None = None, prefix: str = ""
) -> Iterator[str]:
    if metrics:
        yield from (f"### {title}", note or "", _format_metrics(metrics, prefix))


def _format_metrics(metrics: Mapping[str, Metric], prefix: str = "") -> str:
    rows = [
        (format_code(prefix + name), escape_text(metric.title), escape_text(metric.definition))
        for name, metric in metrics.items()
    ]
    return format_table(("Name", "Label (unit)", "Definition"), rows)
