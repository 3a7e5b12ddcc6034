"""Evaluates one run's best checkpoint, and renders the run's report."""

import json
import posixpath
from typing import NamedTuple

from simyard import simulators
from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig, evaluate, health
from simyard.evaluation.annotations import Calibration
from simyard.evaluation.replay_selection import record_examples
from simyard.runs import Run
from simyard.statistics.intervals import Evaluation
from simyard.targets import EvalTarget, combine_opponents, load_checkpoint_target
from simyard_evaluator.ratings.estimation import Ratings
from simyard_evaluator.reports.diagnostics import charts
from simyard_evaluator.reports.diagnostics.messages import MessageProjection
from simyard_evaluator.reports.estimate_tables import MetricEstimate, list_metric_estimates
from simyard_evaluator.reports.line_charts import MAX_LINE_POINTS
from simyard_evaluator.reports.metrics import METRICS
from simyard_evaluator.reports.pages import render_page
from simyard_evaluator.reports.replays.player import name_episodes
from simyard_evaluator.reports.run_curves import EPISODE_PREFIX, RunCurves

MAX_CALIBRATION_EPISODES = 64


class RunReport(NamedTuple):
    """A run's page, and the figures that it leads with."""

    html: str
    headline: list[MetricEstimate]  # the main metric, then the return and the episode length
    method: str  # a sentence that says how they were measured


def build_run_report(run: Run, eval_config: EvalConfig) -> RunReport:
    """Return the report of `run`.

    The best checkpoint is evaluated on the episodes of `eval_config`, which did not select it.
    """
    best_update = run.get_best_update()
    recipe = run.read_metadata()["recipe"]
    curves = RunCurves(run, recipe["env"])
    checkpoint_path = run.get_checkpoint_path(best_update)
    checkpoint = Checkpoint.load(checkpoint_path)
    options = simulators.get_simulator(checkpoint.metadata.env).diagnostic_options
    eval_target = load_checkpoint_target(str(checkpoint_path), checkpoint, None, options)

    result = evaluate(eval_target, eval_config)
    catalog = curves.episode_catalog
    estimates = list_metric_estimates(result, catalog, recipe["checkpoints"]["metric"])
    main_name = estimates[0].name
    headline = [entry for entry in estimates if entry.name in (main_name, "return", "length")]
    is_best_scored = any(score.update == best_update for score in curves.checkpoint_scores)
    method = _describe_method(result, best_update, is_best_scored)

    main_key = EPISODE_PREFIX + main_name
    keys = curves.list_history_keys()
    has_messages = health.MESSAGE_VARIANCE_KEY in keys
    health_keys = [key for key in health.COMMUNICATION_KEYS if has_messages and key in keys]
    other_keys = [key for key in keys if key not in (main_key, *health_keys)]
    episode_keys = [key for key in other_keys if key.startswith(EPISODE_PREFIX)]
    messages = MessageProjection.from_episodes(eval_target, eval_config.seed)
    replays = record_examples(eval_target, eval_config)
    ratings = Ratings.load(run)
    calibration = (
        _record_calibration(eval_target, eval_config) if replays[0].win_probabilities else None
    )
    html = render_page(
        "report.html",
        name=posixpath.basename(run.directory.path),
        recipe=recipe,
        recipe_text=json.dumps(recipe, indent=2, ensure_ascii=False),
        last_progress=run.read_latest_row(),
        warnings=health.find_warnings(curves.history),
        headline=headline,
        method=method,
        estimates=estimates,
        main_chart=curves.build_chart(main_key),
        episode_charts=[curves.build_chart(key) for key in episode_keys],
        training_charts=[curves.build_chart(key) for key in other_keys if key not in episode_keys],
        health_charts=[curves.build_chart(key) for key in health_keys],
        max_line_points=MAX_LINE_POINTS,
        best_update=best_update,
        is_best_scored=is_best_scored,
        checkpoint_scores=curves.checkpoint_scores,
        selection_metric=catalog.get_metric(recipe["checkpoints"]["metric"]),
        replays=name_episodes(replays),
        message_images=messages and charts.plot_messages(messages),
        ratings=ratings,
        rating_chart=ratings and charts.build_rating_chart(ratings),
        calibration=calibration,
        calibration_chart=calibration and charts.build_calibration_chart(calibration),
        brier_score=METRICS["brier_score"],
        endgame_charts=charts.build_endgame_charts([checkpoint], eval_config),
    )
    return RunReport(html, headline, method)


def _describe_method(result: Evaluation, update: int, is_best: bool) -> str:
    text = (
        f"The {'best' if is_best else 'last'} checkpoint, from update {update}, played"
        f" {result.episodes:,} new episodes greedily (seed {result.seed})."
    )
    if result.instances:
        text += f" The intervals count the distinct instances played: {result.instances}."
    return text


def _record_calibration(eval_target: EvalTarget, eval_config: EvalConfig) -> Calibration:
    """Record win predictions in self-play with sampled actions, as in training."""
    overrides = {"episodes": min(eval_config.episodes, MAX_CALIBRATION_EPISODES), "greedy": False}
    return Calibration.from_episodes(
        combine_opponents(eval_target, eval_target), eval_config.model_copy(update=overrides)
    )
