"""Prints and saves the results of `simyard study` and `simyard tune`."""

import sys
import time
from collections.abc import Callable, Mapping

from simyard.cli import arguments
from simyard.cli.display import print_table
from simyard.store import StorePath
from simyard_evaluator.reports.store_index import refresh_store_index
from simyard_evaluator.reports.study_files import build_study_files
from simyard_evaluator.reports.study_tables import (
    build_claim_rows,
    build_condition_table,
    build_effect_table,
)
from simyard_evaluator.studies.analysis import StudyAnalyzer, StudyResults
from simyard_evaluator.studies.benchmark import Benchmark, MetricSummary
from simyard_evaluator.studies.config import StudyConfig
from simyard_evaluator.studies.results import (
    remove_interim_results,
    save_interim_results,
    save_results,
)
from simyard_evaluator.studies.runner import StudyOutcome

INTERIM_INTERVAL_SECONDS = 600.0


class ResultPublisher:
    """Writes the results of the study `title` to `directory`."""

    def __init__(self, directory: StorePath, title: str, config: StudyConfig) -> None:
        self._directory, self._title, self._config = directory, title, config
        self._interim_time, self._interim_cell_count = time.monotonic(), 0

    def publish(
        self, outcome: StudyOutcome, extra_files: Mapping[str, bytes] | None = None
    ) -> StorePath:
        """Print and save the results, and return their directory.

        The results of an unfinished study never replace those of a finished one.
        """
        results, benchmark, files = self._build_results(outcome)
        files.update(extra_files or {})
        if outcome.unfinished_count:
            directory = save_interim_results(self._directory, files)
        else:
            directory = save_results(self._directory, files, is_complete=not outcome.errors)
            remove_interim_results(self._directory, files)
        print_results(results, benchmark)
        if outcome.unfinished_count:
            print(f"missing: {_describe_unfinished(outcome)}")
        refresh_store_index(directory, arguments.STORE)
        print(f"report: {directory / 'report.html'}")
        return directory

    def save_interim_if_due(
        self, ended_cell_count: int, collect_outcome: Callable[[], StudyOutcome]
    ) -> None:
        """Save the results so far, if some are new, once in INTERIM_INTERVAL_SECONDS at most."""
        is_due = time.monotonic() - self._interim_time >= INTERIM_INTERVAL_SECONDS
        if not is_due or ended_cell_count == self._interim_cell_count:
            return
        outcome = collect_outcome()
        if outcome.condition_episodes and outcome.unfinished_count:
            *_, files = self._build_results(outcome)
            directory = save_interim_results(self._directory, files)
            print(f"interim report: {directory / 'report.html'}", file=sys.stderr)
        self._interim_time, self._interim_cell_count = time.monotonic(), ended_cell_count

    def _build_results(
        self, outcome: StudyOutcome
    ) -> tuple[StudyResults, Benchmark, dict[str, bytes]]:
        config, errors = self._config, list(outcome.errors)
        if outcome.unfinished_count:
            errors.append(_describe_unfinished(outcome))
        analyzer = StudyAnalyzer(config, outcome.condition_episodes)
        results = analyzer.compute_results(self._title, errors)
        benchmark = Benchmark.from_episodes(config, outcome.condition_episodes)
        files = build_study_files(results, benchmark, outcome.replays)
        files["settings.json"] = config.model_dump_json(indent=1, exclude_defaults=True).encode()
        return results, benchmark, files


def _describe_unfinished(outcome: StudyOutcome) -> str:
    return f"{outcome.unfinished_count} of the study's evaluations, whose runs have not finished"


def print_results(results: StudyResults, benchmark: Benchmark) -> None:
    """Print the conditions, the effects, any table by task, and the claims."""
    for table in (build_condition_table(results, results.shown), build_effect_table(results)):
        if table.row_names:
            titles = (column.metric.column_title for column in table.columns)
            columns = ([cell or "" for cell in column.cells] for column in table.columns)
            print_table(
                (table.row_title.lower(), *titles), zip(table.row_names, *columns, strict=True)
            )
            print()
    if len(benchmark.episodes) > 1:
        for summary in benchmark.metrics:
            _print_task_table(summary)
            print()
    if results.claims:
        claims = (
            (
                row.text,
                f"{row.metric.label}, {row.effect_name}",
                row.claimed,
                row.measured or "",
                row.verdict,
            )
            for row in build_claim_rows(results)
        )
        print_table(("claim", "effect", "claimed", "measured", "verdict"), claims)
    if results.note:
        print(results.note)


def _print_task_table(summary: MetricSummary) -> None:
    rows = []
    for task, entries in summary.table.items():
        medians = {name: summary.format_value(entry.median) for name, entry in entries.items()}
        rows.append((task, *(medians.get(name, "") for name in summary.algorithms)))
    if summary.aggregate:
        estimates = summary.aggregate.estimates.values()
        title = "IQM, normalized" if summary.aggregate.is_normalized else "IQM"
        rows.append((title, *(summary.format_iqm(estimate.mean) for estimate in estimates)))
    print_table((f"median {summary.label}", *summary.algorithms), rows)
