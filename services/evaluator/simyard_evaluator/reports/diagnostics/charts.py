"""The charts of a run's ratings, calibration, final steps and messages."""

import base64
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simyard.checkpoints import Checkpoint
from simyard.endgames import Endgames
from simyard.evaluation import EvalConfig
from simyard.evaluation.annotations import Calibration
from simyard.statistics.intervals import format_number
from simyard_evaluator.ratings.estimation import Ratings
from simyard_evaluator.reports.diagnostics.messages import MessageProjection
from simyard_evaluator.reports.figures import PAPER_STYLE, encode_figure
from simyard_evaluator.reports.line_charts import COLORS, LineChart, Series, build_line_chart
from simyard_evaluator.reports.metrics import METRICS, STEPS_FROM_END, WIN_PROBABILITY

MAX_ENDGAME_EPISODES = 64
ROLES = ("attack", "support", "scout")


def build_rating_chart(ratings: Ratings) -> LineChart:
    """Chart the checkpoints' ratings over env steps, with the other players as horizontal lines."""
    estimates = [(player.steps, player.rating) for player in ratings.players if player.steps]
    estimates.sort(key=lambda pair: pair[0])
    last_steps = max((steps for steps, _ in estimates), default=1)
    all_series = [Series.from_estimates("Checkpoints", estimates)]
    for player in ratings.players:
        if not player.steps:
            values = [(0, player.rating.mean), (last_steps, player.rating.mean)]
            all_series.append(
                Series.from_values(
                    player.name, values, color_index=len(all_series), style="reference"
                )
            )
    return build_line_chart(METRICS["rating"], all_series)


def build_calibration_chart(calibration: Calibration) -> LineChart:
    """Chart a reliability diagram, with a point for each bin of predicted probabilities."""
    values = list(zip(calibration.predicted_probabilities, calibration.win_rates, strict=True))
    diagonal = [(probability, probability) for probability in (0, *dict(values), 1)]
    counts = zip(
        calibration.predicted_probabilities.tolist(), calibration.sample_counts, strict=True
    )
    notes = {probability: f"{count:,.0f} predictions" for probability, count in counts}
    all_series = [
        Series.from_values("Observed", values, style="points", notes=notes),
        Series.from_values("Perfect calibration", diagonal, color_index=1, style="reference"),
    ]
    return build_line_chart(METRICS["observed_win_rate"], all_series, x_metric=WIN_PROBABILITY)


def build_endgame_charts(
    checkpoints: Sequence[Checkpoint], eval_config: EvalConfig, title_prefix: str = ""
) -> list[LineChart]:
    """Chart the predicted value and the observed return over the last steps of wins and losses."""
    limited_config = eval_config.select_shard(0, min(eval_config.episodes, MAX_ENDGAME_EPISODES))
    recordings = [Endgames.record(checkpoint, limited_config) for checkpoint in checkpoints]
    recorded = [recording for recording in recordings if recording]
    if not recorded:
        return []
    games, endgame_charts = Endgames.concatenate(recorded), []
    for won, outcome_name in ((True, "wins"), (False, "losses")):
        game_count = (games.won == won).sum()
        if not game_count:
            continue
        values, returns = games.compute_means(won)
        steps = range(-len(values), 0)
        all_series = [
            Series.from_values("Predicted value", list(zip(steps, values, strict=True))),
            Series.from_values("Observed", list(zip(steps, returns, strict=True)), color_index=1),
        ]
        chart = build_line_chart(METRICS["return_to_go"], all_series, x_metric=STEPS_FROM_END)
        error = METRICS["value_error"]
        error_text = f"mean {error.label.lower()} {format_number((values - returns).mean())}"
        endgame_charts.append(
            chart._replace(
                title=f"{title_prefix}{game_count} {outcome_name}: {error_text}",
                description=f"{chart.title}: {chart.description} {error.label}: {error.definition}",
            )
        )
    return endgame_charts


@matplotlib.rc_context(PAPER_STYLE)
def plot_messages(messages: MessageProjection) -> tuple[str, str]:
    """Return SVG data URLs of the projected messages, colored by role and by agent index."""
    role_figure, role_axes = _create_message_axes(messages)
    for role_index, role in enumerate(ROLES):
        xs, ys = messages.points[messages.roles == role_index].T
        if len(xs):
            role_axes.scatter(xs, ys, 6, COLORS[role_index], alpha=0.5, linewidths=0, label=role)
    role_figure.legend(frameon=False, ncols=len(ROLES), loc="outside upper center", markerscale=2)

    agent_figure, agent_axes = _create_message_axes(messages)
    xs, ys = messages.points.T
    scatter = agent_axes.scatter(xs, ys, s=6, c=messages.agents, alpha=0.7, linewidths=0)
    agent_ticks = np.unique(np.linspace(0, messages.agents.max(), 6).round())
    agent_figure.colorbar(scatter, ticks=agent_ticks, label="agent", pad=0.02)
    return _encode_svg_url(role_figure), _encode_svg_url(agent_figure)


def _create_message_axes(messages: MessageProjection) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(f"first component: {messages.explained_variance_ratios[0]:.0%} of the variance")
    axes.set_ylabel(f"second: {messages.explained_variance_ratios[1]:.0%}")
    return figure, axes


def _encode_svg_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(encode_figure(figure, "svg")).decode()
