"""Renders a schedule as an SVG Gantt chart with one row of travel, waiting and work per agent."""

import math
from xml.etree.ElementTree import Element, SubElement, tostring

from simyard.scheduling.schedule import Schedule
from simyard.simulators.capcoal.instance import Agent, Instance

# Dimensions are in pixels.
PLOT_WIDTH, ROW_HEIGHT, MARGIN, HEADING_HEIGHT = 1000, 26, 24, 44
CHARACTER_WIDTH, MAX_LABEL_WIDTH = 7, 200  # The character width is an estimate.
TRAVEL_COLOR, WAIT_COLOR, GRID_COLOR, TEXT_COLOR = "#64748b", "#f87171", "#e2e8f0", "#0f172a"
GOLDEN_ANGLE_DEGREES = 137.5  # The hue difference between consecutive tasks.


def render_gantt_chart(instance: Instance, schedule: Schedule) -> str:
    """Return the Gantt chart of `schedule` as an SVG document."""
    return _ChartBuilder(instance, schedule).render_svg()


class _ChartBuilder:
    """Builds the SVG element tree of one chart."""

    def __init__(self, instance: Instance, schedule: Schedule) -> None:
        self._instance, self._schedule = instance, schedule
        self._tasks = {task.name: (index, task) for index, task in enumerate(instance.tasks)}
        self._label_width = min(
            MAX_LABEL_WIDTH, CHARACTER_WIDTH * max(len(agent.name) for agent in instance.agents)
        )
        self._bottom = HEADING_HEIGHT + ROW_HEIGHT * len(instance.agents)
        width, height = self._label_width + PLOT_WIDTH + 3 * MARGIN, self._bottom + 2 * MARGIN
        self._root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", fill=TEXT_COLOR)
        self._root.attrib |= {"viewBox": f"0 0 {width} {height}", "style": "font: 12px sans-serif"}
        self._add_element("rect", width=width, height=height, fill="white")

    def render_svg(self) -> str:
        """Draw the chart and return it as SVG text."""
        heading = f"Makespan {self._schedule.makespan:.6g}. Grey is travel, and red is waiting."
        self._add_element("text", x=self._time_to_x(0), y=MARGIN).text = heading
        self._draw_axis()
        for row, agent in enumerate(self._instance.agents):
            self._draw_row(agent, HEADING_HEIGHT + ROW_HEIGHT * (row + 0.5))
        return tostring(self._root, encoding="unicode")

    def _draw_axis(self) -> None:
        span = self._schedule.makespan or 1
        decade = 10 ** math.floor(math.log10(span / 5))
        tick_interval = next(
            decade * factor for factor in (1, 2, 5, 10) if span / (decade * factor) <= 12
        )
        for time in (tick_interval * count for count in range(int(span / tick_interval) + 1)):
            x = self._time_to_x(time)
            self._add_element(
                "line", x1=x, x2=x, y1=HEADING_HEIGHT, y2=self._bottom, stroke=GRID_COLOR
            )
            self._add_element(
                "text", x=x, y=self._bottom + 16, text_anchor="middle"
            ).text = f"{time:g}"

    def _draw_row(self, agent: Agent, y: float) -> None:
        label = self._add_element("text", x=MARGIN + self._label_width, y=y + 4, text_anchor="end")
        label.text = _truncate_text(agent.name, self._label_width)
        free_time, position = 0.0, agent.home
        for entry in self._schedule.tasks:
            if agent.name not in entry.agents:
                continue
            index, task = self._tasks[entry.task]
            arrival_time = free_time + math.dist(position, task.place) / agent.speed
            self._draw_bar(free_time, arrival_time, y, 2, TRAVEL_COLOR)
            self._draw_bar(arrival_time, entry.start, y, 6, WAIT_COLOR)
            color = f"hsl({index * GOLDEN_ANGLE_DEGREES % 360:.0f}, 65%, 78%)"
            bar = self._draw_bar(entry.start, entry.end, y, ROW_HEIGHT - 6, color, min_width=2)
            SubElement(bar, "title").text = f"{task.name}: {entry.start:g} to {entry.end:g}"
            left, right = self._time_to_x(entry.start), self._time_to_x(entry.end)
            text = self._add_element("text", x=(left + right) / 2, y=y + 4, text_anchor="middle")
            text.text = _truncate_text(task.name, right - left)
            free_time, position = entry.end, task.place
        self._draw_bar(free_time, self._schedule.returns[agent.name], y, 2, TRAVEL_COLOR)

    def _draw_bar(
        self, start: float, end: float, y: float, height: float, fill: str, min_width: float = 0
    ) -> Element:
        x = self._time_to_x(start)
        width = max(self._time_to_x(end) - x, min_width)
        return self._add_element(
            "rect", x=x, y=y - height / 2, width=width, height=height, fill=fill
        )

    def _time_to_x(self, time: float) -> float:
        return self._label_width + 1.5 * MARGIN + PLOT_WIDTH * time / (self._schedule.makespan or 1)

    def _add_element(self, tag: str, **attributes: float | str) -> Element:
        formatted = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        return SubElement(self._root, tag, formatted)


def _truncate_text(text: str, width: float) -> str:
    """Truncate `text` with an ellipsis to fit in `width` pixels."""
    max_characters = int(width / CHARACTER_WIDTH)
    if len(text) <= max_characters:
        return text
    return text[: max_characters - 1] + "…" if max_characters > 2 else ""
