"""Builds all the result files of a study."""

from collections.abc import Mapping
from urllib.parse import quote

from simyard.evaluation.replays import Replay
from simyard_evaluator.reports.figures import draw_aggregate, draw_curves, encode_figure
from simyard_evaluator.reports.latex import render_latex_table
from simyard_evaluator.reports.study_report import render_study_report
from simyard_evaluator.studies import export
from simyard_evaluator.studies.analysis import StudyResults
from simyard_evaluator.studies.benchmark import Benchmark
from simyard_evaluator.studies.marl_eval import export_marl_eval
from simyard_evaluator.studies.results import PAPER_DIRECTORY


def build_study_files(
    results: StudyResults, benchmark: Benchmark, replays: Mapping[str, Replay]
) -> dict[str, bytes]:
    """Return the content of each file, by its path in the study's directory."""
    paper_files = {}
    for summary in benchmark.metrics:
        stem = quote(summary.name, safe="")
        paper_files[f"table-{stem}.tex"] = render_latex_table(summary, results.note).encode()
        if summary.curves:
            figure = draw_curves(benchmark, summary)
            paper_files[f"curves-{stem}.pdf"] = encode_figure(figure, "pdf")
        if summary.aggregate:
            figure = draw_aggregate(benchmark, summary)
            paper_files[f"iqm-{stem}.pdf"] = encode_figure(figure, "pdf")
    marl_eval_json = export_marl_eval(benchmark)
    if marl_eval_json:
        paper_files["marl-eval.json"] = marl_eval_json
    return {
        **export.export_csv_files(results),
        **export.export_benchmark_files(benchmark),
        **{f"{PAPER_DIRECTORY}/{name}": content for name, content in paper_files.items()},
        "findings.json": results.model_dump_json(indent=1).encode(),
        "report.html": render_study_report(results, benchmark, replays).encode(),
    }
