"""Collects the declarations of all the metrics that one run logs."""

from simyard import simulators
from simyard.metrics import Metric, get_declared_metrics
from simyard.runs import MetricDefinitions
from simyard.specs import EnvSpec
from simyard_learner.collection import opponent_pool, start_states

LOOP_METRICS = {
    "steps_per_second": Metric(
        "Throughput", "steps/s", "The env steps per second of collecting and updating."
    ),
    **opponent_pool.METRICS,
    **{f"replay/{name}": metric for name, metric in start_states.METRICS.items()},
}
"""The training metrics that depend on no algorithm or policy, by their keys in a run's history."""


def collect_metric_definitions(
    spec: EnvSpec, policy: object, algorithm: object
) -> MetricDefinitions:
    """Return what the env, the policy, the algorithm and the training loop declare."""
    training_metrics = dict(LOOP_METRICS)
    for group, owner in (("loss", algorithm), ("policy", policy)):
        for name, metric in get_declared_metrics(owner).items():
            training_metrics[f"{group}/{name}"] = metric
    catalog = simulators.get_metric_catalog(spec.env_id, spec.options)
    episode_metrics = {
        name: catalog.get_metric(name, is_boolean=field.dtype == bool)
        for name, field in spec.episode_metrics.items()
    }
    return MetricDefinitions(episodes=episode_metrics, training=training_metrics)
