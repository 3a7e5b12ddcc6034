"""Renders the templates. Each page is a self-contained HTML file that works offline."""

from typing import Any

import jinja2

from simyard.evaluation.replays import Replay
from simyard.statistics import metric_formatting
from simyard.statistics.intervals import format_number
from simyard_evaluator.reports.replays.player import build_player_entries, name_episodes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("simyard_evaluator.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["number"] = format_number
_TEMPLATES.filters["integer"] = "{:,.0f}".format
_TEMPLATES.globals.update(
    build_player_entries=build_player_entries,
    format_interval=metric_formatting.format_interval,
    format_quantity=metric_formatting.format_quantity,
    format_value=metric_formatting.format_value,
)


def render_page(template_name: str, **context: Any) -> str:
    """Return the HTML of a template. Every value of `context` is escaped.

    A file name's bytes that are not UTF-8 become "?", so that the result can always be encoded.
    """
    html = _TEMPLATES.get_template(template_name).render(context)
    return html.encode(errors="replace").decode()


def render_replay_page(*replays: Replay) -> str:
    """Return the HTML of a page that plays `replays`, which are episodes of one target."""
    return render_page("watch.html", replay=replays[0], replays=name_episodes(replays))
