"""Computes a study's means, effects and claim verdicts from the episodes of its conditions."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from simyard import simulators
from simyard.metrics import EPISODE_METRICS, Metric, MetricCatalog
from simyard.runs import LearningCurves
from simyard.specs import Array
from simyard.statistics.intervals import Estimate
from simyard.statistics.metric_ranges import MetricModel
from simyard_evaluator.studies.config import Claim, Condition, StudyConfig, format_condition
from simyard_evaluator.studies.effects import (
    Sample,
    estimate_contrast,
    estimate_correlation,
    estimate_mean,
)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ConditionEpisodes:
    """The per-episode metric values of one condition."""

    condition: Condition
    seeds: list[int]  # Training seeds, or indices in `targets`. Empty for a single target.
    # Each is [seeds, episodes], or [1, episodes] if untrained.
    episode_metrics: Mapping[str, Array]
    model: MetricModel = field(default_factory=MetricModel)  # From `describe_metrics`.
    env: str = ""
    targets: Sequence[str] = ()  # The run or other target of each row.
    curves: Sequence[LearningCurves] = ()  # One for each row, or none unless all rows are runs.

    @property
    def row_seeds(self) -> Sequence[int | None]:
        """The seed of each row, which is None for a single target."""
        return self.seeds if self.seeds else (None,)

    def create_sample(self, metric: str) -> Sample | None:
        """Return the sample of `metric`, or None unless every training seed has a value."""
        if metric not in self.episode_metrics:
            return None
        return Sample.from_episodes(
            self.episode_metrics[metric], self.model.get_range(metric), self.model.instance_count
        )

    def create_samples(self) -> dict[str, Sample]:
        """Return a sample of each metric for which every training seed has a value."""
        samples = {name: self.create_sample(name) for name in self.episode_metrics}
        return {name: sample for name, sample in samples.items() if sample}


def collect_metric_definitions(
    condition_episodes: Sequence[ConditionEpisodes],
) -> dict[str, Metric]:
    """Return the declaration of each metric of any condition, by name.

    A metric is treated as undeclared if the conditions' envs give it different labels or units.
    """
    metrics: dict[str, Metric] = {}
    for episodes in condition_episodes:
        catalog = simulators.get_metric_catalog(episodes.env)
        for name, values in episodes.episode_metrics.items():
            is_boolean = values.dtype == bool
            metric = catalog.get_metric(name, is_boolean)
            if metrics.setdefault(name, metric).title != metric.title:
                metrics[name] = MetricCatalog({}).get_metric(name, is_boolean)
    return metrics


class ConditionSummary(BaseModel, frozen=True):
    """The estimated mean of each metric, and the requested correlations, in one condition."""

    condition: Condition
    seeds: list[int]
    metrics: dict[str, Estimate]
    by_seed: dict[str, list[float]]
    relations: dict[str, Estimate]  # Correlations, keyed by "FIRST ~ SECOND".


class Effect(BaseModel, frozen=True):
    """The estimates of one main effect or two-factor interaction, by metric."""

    kind: Literal["main", "interaction"]
    name: str
    within: Condition  # The levels of the stratifying factors (`StudyConfig.apart`).
    metrics: dict[str, Estimate]

    @property
    def title(self) -> str:
        """The effect's name, followed by the levels of any stratifying factors."""
        return f"{self.name} ({format_condition(self.within)})" if self.within else self.name


class ClaimResult(BaseModel, frozen=True):
    """A claim, the estimated difference that tests it, and the resulting verdict."""

    claim: Claim
    difference: Estimate | None  # The mean of `claim.better` minus that of `claim.than`.
    verdict: Literal["holds", "fails", "unresolved"]
    # As in every effect, a factor's earlier level is subtracted: "messages: cut minus intact".
    effect_name: str = ""
    is_effect_negated: bool = False  # Whether that subtracts `claim.better`.

    @property
    def effect(self) -> Estimate | None:
        """The difference, with the sign that `effect_name` gives it."""
        difference = self.difference
        if difference is None or not self.is_effect_negated:
            return difference
        low, high = (
            None if bound is None else 0 - bound for bound in (difference.high, difference.low)
        )
        return Estimate(mean=0 - difference.mean, low=low, high=high)


class StudyResults(BaseModel, frozen=True):
    """The statistical results of a study, as stored in findings.json."""

    format: int = FORMAT_VERSION
    name: str
    summary: str
    note: str = ""
    episodes: int
    episode_seed: int
    shown: list[str]  # The metrics that the report highlights.
    conditions: list[ConditionSummary]
    effects: list[Effect]
    claims: list[ClaimResult]
    faults: list[str]  # Error messages that explain missing conditions.
    metric_definitions: dict[str, Metric] = {}  # Absent from the results of earlier releases.

    def get_metric(self, name: str) -> Metric:
        """Return the label, the unit and the definition of the metric `name`."""
        return MetricCatalog(EPISODE_METRICS | self.metric_definitions).get_metric(name)

    def count_verdicts(self) -> Counter[str]:
        """Return the number of claims with each verdict."""
        return Counter(result.verdict for result in self.claims)


ContrastTerms = Sequence[tuple[float, Condition]]
"""A contrast: each weight is spread evenly over the conditions that have those levels."""


class StudyAnalyzer:
    """Estimates condition means and paired contrasts, and tests a study's claims."""

    def __init__(
        self, config: StudyConfig, condition_episodes: Sequence[ConditionEpisodes]
    ) -> None:
        self._config, self._condition_episodes = config, condition_episodes
        self._samples = {
            format_condition(episodes.condition): episodes.create_samples()
            for episodes in condition_episodes
        }
        self._metrics = collect_metric_definitions(condition_episodes)

    def compute_results(self, name: str, errors: Sequence[str] = ()) -> StudyResults:
        """Return the results of the study `name`. `errors` explain any missing conditions."""
        config = self._config
        return StudyResults(
            name=name,
            summary=config.summary,
            note=config.note,
            episodes=config.episodes,
            episode_seed=config.episode_seed,
            shown=config.metrics,
            conditions=[
                self._summarize_condition(episodes) for episodes in self._condition_episodes
            ],
            effects=list(self._iter_effects()),
            claims=[self._test_claim(claim) for claim in config.claims],
            faults=list(errors),
            metric_definitions=self._metrics,
        )

    def _compute_weights(self, terms: ContrastTerms) -> dict[str, float]:
        """Return each condition's net weight in the contrast, by its label."""
        weights = defaultdict[str, float](float)
        for weight, levels in terms:
            conditions = self._config.list_conditions(levels)
            for condition in conditions:
                weights[format_condition(condition)] += weight / len(conditions)
        return weights

    def _estimate_contrast(self, weights: Mapping[str, float], metric: str) -> Estimate | None:
        """Return None if a condition is missing, since the others would be unbalanced."""
        terms = []
        for name, weight in weights.items():
            sample = self._samples.get(name, {}).get(metric)
            if sample is None:
                return None
            if weight:
                terms.append((weight, sample))
        return estimate_contrast(terms) if terms else None

    def _summarize_condition(self, episodes: ConditionEpisodes) -> ConditionSummary:
        samples, values_by_metric = (
            self._samples[format_condition(episodes.condition)],
            episodes.episode_metrics,
        )
        correlations = {
            f"{first} ~ {second}": estimate_correlation(
                values_by_metric[first], values_by_metric[second], episodes.model.instance_count
            )
            for first, second in self._config.relations
            if first in values_by_metric and second in values_by_metric
        }
        return ConditionSummary(
            condition=episodes.condition,
            seeds=episodes.seeds,
            metrics={name: estimate_mean(sample) for name, sample in samples.items()},
            by_seed={name: sample.seed_means.tolist() for name, sample in samples.items()},
            relations={name: estimate for name, estimate in correlations.items() if estimate},
        )

    def _iter_effects(self) -> Iterator[Effect]:
        """Yield all main effects and two-factor interactions, against each factor's first level."""
        levels, stratifying_factors = self._config.levels, self._config.apart
        comparisons_by_factor = [
            [(factor, level, names[0]) for level in names[1:]]
            for factor, names in levels.items()
            if factor not in stratifying_factors
        ]
        for stratum_levels in itertools.product(
            *(levels[factor] for factor in stratifying_factors)
        ):
            within = dict(zip(stratifying_factors, stratum_levels, strict=True))
            for factor, level, baseline in itertools.chain(*comparisons_by_factor):
                terms = [(1, {factor: level}), (-1, {factor: baseline})]
                name = _format_effect_name({factor: level}, {factor: baseline})
                yield from self._estimate_effect("main", name, within, terms)
            for factor_pair in itertools.combinations(comparisons_by_factor, 2):
                for comparison_a, comparison_b in itertools.product(*factor_pair):
                    factor_a, level_a, baseline_a = comparison_a
                    factor_b, level_b, baseline_b = comparison_b
                    terms = [
                        (1, {factor_a: level_a, factor_b: level_b}),
                        (-1, {factor_a: baseline_a, factor_b: level_b}),
                        (-1, {factor_a: level_a, factor_b: baseline_b}),
                        (1, {factor_a: baseline_a, factor_b: baseline_b}),
                    ]
                    name = f"{factor_a} {level_a} x {factor_b} {level_b}"
                    yield from self._estimate_effect("interaction", name, within, terms)

    def _estimate_effect(
        self,
        kind: Literal["main", "interaction"],
        name: str,
        within: Condition,
        terms: ContrastTerms,
    ) -> Iterator[Effect]:
        """Yield the effect that `terms` defines, unless no metric has an estimate of it."""
        weights = self._compute_weights([(weight, levels | within) for weight, levels in terms])
        estimates = {metric: self._estimate_contrast(weights, metric) for metric in self._metrics}
        available_estimates = {
            metric: estimate for metric, estimate in estimates.items() if estimate
        }
        if available_estimates:
            yield Effect(kind=kind, name=name, within=within, metrics=available_estimates)

    def _test_claim(self, claim: Claim) -> ClaimResult:
        """Test a claim: for superiority, or for equivalence if it has `same_within`."""
        weights = self._compute_weights([(1, claim.better), (-1, claim.than)])
        difference = self._estimate_contrast(weights, claim.metric)
        holds = fails = False
        if difference and difference.low is not None and difference.high is not None:
            margin = claim.same_within
            if margin:
                holds = -margin < difference.low and difference.high < margin
                fails = difference.low > margin or difference.high < -margin
            else:
                holds, fails = difference.low > 0, difference.high < 0
        is_negated = self._is_baseline(claim.better, claim.than)
        sides = (claim.than, claim.better) if is_negated else (claim.better, claim.than)
        return ClaimResult(
            claim=claim,
            difference=difference,
            verdict="holds" if holds else "fails" if fails else "unresolved",
            effect_name=_format_effect_name(*sides),
            is_effect_negated=is_negated,
        )

    def _is_baseline(self, condition: Condition, other: Condition) -> bool:
        """Return whether `condition` has the earlier level of the first factor that differs."""
        for factor, levels in self._config.levels.items():
            level, other_level = condition.get(factor), other.get(factor)
            if level != other_level and level in levels and other_level in levels:
                return levels.index(level) < levels.index(other_level)
        return False


def _format_effect_name(condition: Condition, baseline: Condition) -> str:
    """Return a name such as "messages: cut minus intact", followed by any levels that both have."""
    shared = {factor: level for factor, level in condition.items() if baseline.get(factor) == level}
    factors = (condition.keys() | baseline.keys()) - shared.keys()
    if len(factors) > 1 or condition.keys() != baseline.keys():
        return f"({format_condition(condition)}) minus ({format_condition(baseline)})"
    (factor,) = factors
    name = f"{factor}: {condition[factor]} minus {baseline[factor]}"
    return f"{name} ({format_condition(shared)})" if shared else name
