"""The tables of a study's conditions, effects and claims, which its page and the terminal share."""

from collections.abc import Iterable
from typing import NamedTuple

from simyard.metrics import Metric
from simyard.statistics.metric_formatting import format_difference
from simyard_evaluator.reports.estimate_tables import (
    EstimateCell,
    EstimateRow,
    EstimateTable,
    build_estimate_table,
)
from simyard_evaluator.studies.analysis import ClaimResult, StudyResults
from simyard_evaluator.studies.config import format_condition


class ClaimRow(NamedTuple):
    """A claim, stated in terms of the effect that tests it."""

    text: str
    effect_name: str  # such as "messages: cut minus intact"
    metric: Metric
    claimed: str  # what the claim says about the effect, such as "below 0"
    measured: EstimateCell | None
    verdict: str


def build_condition_table(results: StudyResults, names: Iterable[str]) -> EstimateTable:
    """Return each condition's mean of the metrics `names`."""
    rows = [
        EstimateRow(format_condition(summary.condition), summary.metrics, summary.by_seed)
        for summary in results.conditions
    ]
    metrics = {name: results.get_metric(name) for name in names}
    return build_estimate_table("Condition", rows, metrics)


def build_effect_table(results: StudyResults) -> EstimateTable:
    """Return each effect on the metrics that the study shows."""
    rows = [EstimateRow(effect.title, effect.metrics) for effect in results.effects]
    metrics = {name: results.get_metric(name) for name in results.shown}
    return build_estimate_table("Effect", rows, metrics, has_differences=True)


def build_claim_rows(results: StudyResults) -> list[ClaimRow]:
    """Return the claims. Each difference has the sign that it has in the table of effects."""
    return [
        _build_claim_row(result, results.get_metric(result.claim.metric))
        for result in results.claims
    ]


def _build_claim_row(result: ClaimResult, metric: Metric) -> ClaimRow:
    claim, effect = result.claim, result.effect
    if claim.same_within:
        claimed = f"within {format_difference(metric, claim.same_within).lstrip('+')} of 0"
    else:
        claimed = "below 0" if result.is_effect_negated else "above 0"
    row = EstimateRow(result.effect_name, {claim.metric: effect} if effect else {})
    table = build_estimate_table("Effect", [row], {claim.metric: metric}, has_differences=True)
    measured = table.columns[0].cells[0]
    return ClaimRow(claim.text, result.effect_name, metric, claimed, measured, result.verdict)
