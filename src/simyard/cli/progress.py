"""The progress of a training run: a live display on a terminal, and periodic lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from simyard.metrics import EPISODE_METRICS, MetricCatalog
from simyard.statistics.metric_formatting import format_value

EPISODE_PREFIX = "episodes/"
LOG_LINES_PER_RUN = 10
MAX_LOG_INTERVAL_SECONDS = 60.0
BAR_WIDTH = 20  # columns


class TrainingProgress:
    """Formats the reports of one run. `catalog` labels its metrics, and selects the main one."""

    def __init__(
        self,
        catalog: MetricCatalog | None = None,
        selection_name: str = "return",
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.fraction = 0.0
        self._catalog = catalog or MetricCatalog(EPISODE_METRICS)
        self._selection_name, self._clock = selection_name, clock
        self._latest: dict[str, float] = {}
        # The clock time, fraction and training seconds at the first report, which may be of a
        # resumed run. Rates are measured from there, and so exclude the time to compile.
        self._first_report: tuple[float, float, float] | None = None
        self._remaining_seconds: float | None = None
        self._logged_time, self._logged_interval = clock(), 0

    def update(self, fraction: float, latest: Mapping[str, float]) -> None:
        """Record the used `fraction` of the budget, and the `latest` row of the run's history."""
        if "seconds" not in latest:  # The run is queued, or has not finished an update.
            return
        self._latest |= latest  # A row lacks the episode metrics if no episode ended during it.
        now = self._clock()
        if self._first_report is None:
            self._first_report = now, fraction, latest["seconds"]
        first_time, first_fraction, _ = self._first_report
        if fraction > max(first_fraction, self.fraction):
            seconds_per_run = (now - first_time) / (fraction - first_fraction)
            self._remaining_seconds = (1 - fraction) * seconds_per_run
        if fraction >= 1:
            self._remaining_seconds = 0
        self.fraction = fraction

    def format_status(self) -> str:
        """Return the percentage, the steps, the rate, and the elapsed and remaining time."""
        if self._first_report is None:
            return "starting"
        first_time, _, first_seconds = self._first_report
        elapsed_seconds = first_seconds + self._clock() - first_time
        remaining = self._remaining_seconds
        parts = (
            f"{int(100 * self.fraction + 1e-9):3}%",
            f"{self._latest.get('steps', 0):,.0f} steps",
            f"{self._latest.get('steps_per_second', 0):,.0f} steps/s",
            f"{format_duration(elapsed_seconds)} elapsed",
            f"{'-:--' if remaining is None else format_duration(remaining)} remaining",
        )
        return "  ".join(parts)

    def format_metrics(self) -> str:
        """Return the main metric, the return and the length of the recent training episodes."""
        means = {
            key.removeprefix(EPISODE_PREFIX): value
            for key, value in self._latest.items()
            if key.startswith(EPISODE_PREFIX)
        }
        main_name = self._catalog.select_main_name(means, self._selection_name)
        parts = []
        for name in dict.fromkeys((main_name, "return", "length")):
            if name in means:
                metric = self._catalog.get_metric(name)
                parts.append(f"{metric.label} {format_value(metric, means[name])}")
        return "  ".join(parts)

    def take_log_line(self) -> str | None:
        """Return a line if another tenth of the budget, or a minute, has passed since the last."""
        interval = int(self.fraction * LOG_LINES_PER_RUN)
        is_overdue = self._clock() - self._logged_time >= MAX_LOG_INTERVAL_SECONDS
        if self._first_report is None or not (interval > self._logged_interval or is_overdue):
            return None
        self._logged_time, self._logged_interval = self._clock(), interval
        return f"{self.format_status()}  {self.format_metrics()}".rstrip()

    def __rich__(self) -> Group:
        """Return the two lines of the terminal's display."""
        bar_row = Table.grid(padding=(0, 2))
        bar_row.add_row(
            ProgressBar(total=1, completed=self.fraction, width=BAR_WIDTH),
            Text(self.format_metrics(), no_wrap=True),
        )
        return Group(Text(self.format_status()), bar_row)


def format_duration(seconds: float) -> str:
    """Return `seconds` as M:SS, or as H:MM:SS from one hour."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{whole_seconds:02}" if hours else f"{minutes}:{whole_seconds:02}"


@contextmanager
def display_training_progress(
    catalog: MetricCatalog | None = None, selection_name: str = "return"
) -> Iterator[Callable[[float, Mapping[str, float]], None]]:
    """Yield a function that takes the arguments of `TrainingProgress.update`, and displays them.

    The output goes to standard error. The terminal's display remains after the block.
    """
    progress, console = TrainingProgress(catalog, selection_name), Console(stderr=True)
    if console.is_interactive:
        with Live(progress, console=console, refresh_per_second=2):
            yield progress.update
        return

    def log_progress(fraction: float, latest: Mapping[str, float]) -> None:
        progress.update(fraction, latest)
        line = progress.take_log_line()
        if line:
            print(line, file=sys.stderr, flush=True)

    yield log_progress
