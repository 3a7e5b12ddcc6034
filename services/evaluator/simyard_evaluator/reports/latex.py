"""Renders a study's algorithm-by-task table as LaTeX, for the booktabs package."""

import re
from collections.abc import Sequence

from simyard_evaluator.studies.benchmark import MetricSummary

MISSING_CELL = "--"
_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's \\ or a rule, these would be parsed as its options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # pdfLaTeX has no text glyphs for Greek, and these are common in algorithms' names.
        **{
            letter: f"$\\{name}$"
            for letter, name in zip(
                "αβγδεζηθκλμνξπρστφχψω",
                (
                    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta"),
                    *("kappa", "lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "phi"),
                    *("chi", "psi", "omega"),
                ),
                strict=True,
            )
        },
    }
)


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally, on one line."""
    return " ".join(text.split()).translate(_REPLACEMENTS)


def render_latex_table(summary: MetricSummary, note: str) -> str:
    """Return a `table` with a row for each task and a column for each algorithm."""
    algorithms, aggregate = summary.algorithms, summary.aggregate
    caption = (
        f"Final {summary.label}: the median across seeds, with the quartiles in brackets."
        " The highest median is in bold."
    )
    rows = []
    for task, entries in summary.table.items():
        cells = dict.fromkeys(algorithms, MISSING_CELL)
        for algorithm, entry in entries.items():
            values = entry[:3] if entry.seed_count > 1 else (None, entry.median, None)
            cells[algorithm] = _format_cell(
                [None if value is None else summary.format_value(value) for value in values],
                is_bold=algorithm in summary.list_leaders(task),
            )
        rows.append(_format_row(task, list(cells.values())))
    if aggregate:
        caption += f" {summary.describe_aggregate()}"
        iqm_cells = []
        for estimate in aggregate.estimates.values():
            iqm_values = (estimate.low, estimate.mean, estimate.high)
            iqm_cells.append(
                _format_cell(
                    [None if value is None else summary.format_iqm(value) for value in iqm_values]
                )
            )
        rows += [r"\midrule", _format_row("IQM", iqm_cells)]
    lines = [
        r"% Requires \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape_latex(f'{caption} {note}')}}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{l{'r' * len(algorithms)}}}",
        r"\toprule",
        _format_row("", [escape_latex(name) for name in algorithms]),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(title: str, cells: Sequence[str]) -> str:
    return " & ".join([escape_latex(title), *cells]) + r" \\"


def _format_cell(numbers: Sequence[str | None], is_bold: bool = False) -> str:
    """Format the lower bound, the center and the upper bound in `numbers`."""
    low, center, high = (re.sub(r"^-", "$-$", number or "") for number in numbers)
    cell = rf"\textbf{{{center}}}" if is_bold else center
    return rf"{cell} {{\scriptsize [{low}, {high}]}}" if low else cell
