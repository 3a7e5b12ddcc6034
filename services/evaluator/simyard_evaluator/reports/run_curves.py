"""Charts of one run's metrics over its env steps."""

from simyard import simulators
from simyard.metrics import MetricCatalog
from simyard.runs import PROGRESS_KEYS, Run
from simyard_evaluator.reports.line_charts import (
    MAX_LINE_POINTS,
    LineChart,
    Series,
    build_line_chart,
)

EPISODE_PREFIX = "episodes/"


class RunCurves:
    """Reads a run's history, test curve, checkpoint scores and metric declarations."""

    def __init__(self, run: Run, env_id: str) -> None:
        self.history, self.checkpoint_scores = run.read_history(), run.read_scores()
        self.test_curve = run.read_test_curve()
        stored = run.read_metric_definitions()
        # The installed declarations may be newer. The stored ones cover an absent plug-in.
        installed = simulators.get_metric_catalog(env_id).declarations
        self.episode_catalog = MetricCatalog({**stored.episodes, **installed})
        self._training_catalog = MetricCatalog(stored.training)

    def list_history_keys(self) -> list[str]:
        """Return the keys of the logged metrics, in the order of their first appearance."""
        keys = dict.fromkeys(key for row in self.history for key in row)
        return [key for key in keys if key not in PROGRESS_KEYS]

    def build_chart(self, key: str, max_points: int = MAX_LINE_POINTS) -> LineChart:
        """Chart the history's `key`. An episode metric also shows its test and selection means."""
        values = [(row["steps"], row[key]) for row in self.history if key in row]
        if not key.startswith(EPISODE_PREFIX):
            metric = self._training_catalog.get_metric(key)
            return build_line_chart(metric, [Series.from_values("", values)], metric_name=key)
        name = key.removeprefix(EPISODE_PREFIX)
        test_values = [
            (point.steps, point.metrics[name]) for point in self.test_curve if name in point.metrics
        ]
        estimates = [
            (score.steps, score.evaluation.metrics[name])
            for score in self.checkpoint_scores
            if name in score.evaluation.metrics
        ]
        all_series = [
            Series.from_values("Training episodes", values),
            Series.from_values("Greedy test episodes", test_values, color_index=1),
            Series.from_estimates("Checkpoints", estimates, color_index=2, style="points"),
        ]
        metric = self.episode_catalog.get_metric(name)
        return build_line_chart(metric, all_series, metric_name=name, max_points=max_points)
