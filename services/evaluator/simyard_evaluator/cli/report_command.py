"""`simyard report`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command

if TYPE_CHECKING:
    from simyard.evaluation import EvalConfig
    from simyard.runs import Run
    from simyard.store import StorePath

app = typer.Typer()


@register_command(
    app,
    "report",
    Section.EVALUATION,
    [
        "simyard report runs/first",
        "simyard report runs/first runs/second --out comparison.html",
        "simyard report runs",
    ],
)
def write_report(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN|STORE",
            help="A run's directory, several to compare, or a store."
            f" The default is the store {arguments.STORE}.",
        ),
    ] = None,
    episodes: Annotated[
        int, typer.Option(metavar="N", help="The number of episodes that score each run.")
    ] = 256,
    seed: arguments.EpisodeSeed = 0,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.html",
            help="The file to create. The default is in the first directory.",
        ),
    ] = None,
) -> None:
    """Write an HTML report of a run, several runs or a store.

    A run's report has its main metric, learning curves and replays, and its headline figures are
    also printed. A directory that is not a run is a store: its index.html lists its runs, studies
    and jobs.
    """
    with arguments.require_extra("evaluator"):
        from simyard.cli.outputs import HTML_SUFFIXES, check_output_file
        from simyard.evaluation import EvalConfig
        from simyard.runs import Run
        from simyard.store import StorePath
        from simyard_evaluator.reports.store_index import refresh_store_index

        output_file = None if out is None else check_output_file(out, "--out", *HTML_SUFFIXES)
        eval_config = EvalConfig.parse({"episodes": episodes, "seed": seed}, "report")
        directory, *other_directories = map(StorePath.from_location, paths or [arguments.STORE])
        if not (other_directories or Run(directory).metadata_file.is_file()):
            _write_index(directory, output_file)
            return
        runs = [Run.open(path) for path in (directory, *other_directories)]
        if other_directories:
            default_name, html = "comparison.html", _report_comparison(runs, eval_config)
        else:
            default_name, html = "report.html", _report_run(runs[0], eval_config)
    report_file = output_file or directory / default_name
    report_file.write(html.encode())
    index_file = None if output_file else refresh_store_index(directory, arguments.STORE)
    if index_file:
        print(f"index: {index_file}")
    print(f"report: {report_file}")


def _report_run(run: "Run", eval_config: "EvalConfig") -> str:
    """Print the headline figures of `run`, and return its page."""
    from simyard.cli.display import print_table
    from simyard.statistics.metric_formatting import format_interval, format_quantity
    from simyard_evaluator.reports.run_report import build_run_report

    report = build_run_report(run, eval_config)
    rows = (
        (metric.label, format_quantity(metric, estimate.mean), format_interval(metric, estimate))
        for _, metric, estimate in report.headline
    )
    print(report.method)
    print_table(("metric", "mean", "95% interval"), rows)
    return report.html


def _report_comparison(runs: list["Run"], eval_config: "EvalConfig") -> str:
    """Print the means of `runs` and their differences, and return their page."""
    from simyard_evaluator.cli.study_results import print_results
    from simyard_evaluator.reports.study_report import build_comparison_report

    report = build_comparison_report(runs, eval_config)
    print_results(report.results, report.benchmark)
    return report.html


def _write_index(store: "StorePath", output_file: "StorePath | None") -> None:
    from simyard_evaluator.reports.store_index import INDEX_NAME, write_store_index

    index_file = output_file or store / INDEX_NAME
    contents = write_store_index(store, index_file)
    for error in contents.errors:
        print(f"warning: {error}", file=sys.stderr)
    print(
        f"runs: {len(contents.runs)}, studies: {len(contents.studies)}, jobs: {len(contents.jobs)}"
    )
    print(f"index: {index_file}")
