"""Runs a search by successive halving, then evaluates the best points on held-out seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simyard.errors import LimitError, OptionError, TrainingError
from simyard.store import StorePath
from simyard_evaluator.service.client import EvaluatorClient
from simyard_evaluator.studies.config import Claim, StudyConfig, format_condition
from simyard_evaluator.studies.runner import StudyOutcome, StudyRunner
from simyard_evaluator.studies.scheduler import LearnerClient
from simyard_evaluator.tuning import proposals
from simyard_evaluator.tuning.proposal_store import ProposalStore
from simyard_evaluator.tuning.space import Point, TuningConfig

SMAC, RANDOM, DEFAULT = "smac", "random", "default"
SETTINGS_FACTOR = "settings"
SEARCH_EPISODE_SEED = 0
HELD_OUT_EPISODE_SEED = 1


@dataclass(frozen=True)
class TuningTrial:
    """The result of training and evaluating one point at one budget."""

    method: str
    index: int  # The index of `point` in the order of proposal.
    budget: float
    point: Point
    score: float | None  # None if the trial failed.
    error: str = ""


class TuningRunner:
    """Runs SMAC and random search on one space, and compares their best points.

    Runs and jobs are named by their settings, so resuming needs only SMAC's stored proposals.
    """

    def __init__(
        self,
        search: TuningConfig,
        output_directory: StorePath,
        learners: Sequence[LearnerClient],
        evaluator: EvaluatorClient,
        on_trial: Callable[[TuningTrial], object],
    ) -> None:
        self._search, self._learners, self._evaluator = search, learners, evaluator
        self._proposal_store, self._on_trial = ProposalStore(output_directory, search), on_trial
        self.trials: list[TuningTrial] = []

    def run(self) -> tuple[dict[str, Point], StudyConfig, StudyOutcome]:
        """Return each method's best point, and the held-out study's config and outcome."""
        search = self._search
        self._validate()
        first_stage_trials = {SMAC: self._run_first_smac_stage()}
        first_stage_trials[RANDOM] = self._run_trials(
            RANDOM, dict(enumerate(proposals.propose_random_points(search))), 0
        )
        best_points = {
            method: self._promote_trials(trials) for method, trials in first_stage_trials.items()
        }
        study = self._build_study({DEFAULT: {}} | best_points, len(search.budgets) - 1).model_copy(
            update={
                "summary": f"The winners against {search.recipe}, on seeds that no search saw.",
                "seeds": search.held_out_seeds,
                "episode_seed": HELD_OUT_EPISODE_SEED,
                "claims": [
                    self._build_claim(DEFAULT, "the default"),
                    self._build_claim(RANDOM, "random search's"),
                ],
            }
        )
        return best_points, study, self._create_runner(study).run(lambda _: None)

    def _validate(self) -> None:
        """Check the first and last budgets, and each setting alone, before any training."""
        for stage in {0, len(self._search.budgets) - 1}:
            self._create_runner(self._build_study({DEFAULT: {}}, stage)).validate()
        for name, parameter in self._search.space.items():
            for value in parameter.list_check_values():
                level = {f"{name} = {value!r}"[:100]: {name: value}}
                self._create_runner(self._build_study(level, 0)).validate()

    def _run_first_smac_stage(self) -> list[TuningTrial]:
        """Evaluate SMAC's proposals at the first budget, reusing stored proposals if valid."""
        search, trials = self._search, list[TuningTrial]()
        while len(trials) < search.trials:
            history = [(trial.point, self._get_objective(trial)) for trial in trials]
            points = self._proposal_store.get_next_points(history)
            if not points:
                points = proposals.propose_smac_points(search, history)
                self._proposal_store.record_points(history, points)
            trials += self._run_trials(SMAC, dict(enumerate(points, len(trials))), 0)
        return trials

    def _promote_trials(self, trials: list[TuningTrial]) -> Point:
        """Promote the best `trials` through the remaining stages, and return the best point."""
        for stage in range(1, len(self._search.budgets)):
            promoted = self._rank_trials(trials)[: self._search.get_promoted_count(len(trials))]
            trials = self._run_trials(
                promoted[0].method, {trial.index: trial.point for trial in promoted}, stage
            )
        return self._rank_trials(trials)[0].point

    def _rank_trials(self, trials: Sequence[TuningTrial]) -> list[TuningTrial]:
        """Return the successful trials, best first. Raise TrainingError if there are none."""
        successful_trials = [trial for trial in trials if trial.score is not None]
        if not successful_trials:
            raise TrainingError(
                f"every trial of a stage failed; the first error: {trials[0].error}"
            )
        return sorted(successful_trials, key=lambda trial: -(self._get_objective(trial) or 0))

    def _get_objective(self, trial: TuningTrial) -> float | None:
        """Return the trial's score, signed so that higher is better, or None if it failed."""
        return trial.score if self._search.maximise or trial.score is None else -trial.score

    def _run_trials(
        self, method: str, points: Mapping[int, Point], stage: int
    ) -> list[TuningTrial]:
        """Train and evaluate `points`, keyed by trial index, at the budget of `stage`.

        A point that is invalid, crashes or diverges yields a failed trial, and the others continue.
        """
        search = self._search
        errors: dict[int, str] = {}
        scores: dict[int, float] = {}
        for index, point in points.items():
            try:
                self._create_runner(self._build_study({str(index): point}, stage)).validate()
            except (OptionError, LimitError) as error:  # The settings are incompatible.
                errors[index] = str(error.__cause__ or error)  # The cause has no condition label.
        valid_points = {str(index): point for index, point in points.items() if index not in errors}
        if valid_points:
            study = self._build_study(valid_points, stage)
            outcome = self._create_runner(study).run(lambda _: None)
            for index in points:
                causes = outcome.failure_causes.get(format_condition({SETTINGS_FACTOR: str(index)}))
                if causes:
                    errors[index] = causes[0]
            for episodes in outcome.condition_episodes:
                values = episodes.episode_metrics.get(search.metric, np.empty(0))
                finite_values = values[np.isfinite(values)]
                if len(finite_values):
                    scores[int(episodes.condition[SETTINGS_FACTOR])] = float(finite_values.mean())
        trials = []
        for index, point in points.items():
            score = scores.get(index)
            message = ""
            if score is None:
                message = errors.get(index, f"metric {search.metric} is undefined in every episode")
            trial = TuningTrial(method, index, search.budgets[stage], point, score, message)
            self._on_trial(trial)
            trials.append(trial)
        self.trials += trials
        return trials

    def _build_study(self, points: Mapping[str, Point], stage: int) -> StudyConfig:
        search = self._search
        budget = search.budgets[stage]
        levels = {
            name: {"train": search.build_recipe_overrides(point, budget)}
            for name, point in points.items()
        }
        values = {
            "recipe": search.recipe,
            "seeds": [search.seed],
            "episodes": search.episodes,
            "episode_seed": SEARCH_EPISODE_SEED,
            "checkpoints": ["last"],
            "metrics": [search.metric],
            "factors": {SETTINGS_FACTOR: levels},
        }
        return StudyConfig.parse(values, "the search")

    def _build_claim(self, baseline: str, baseline_description: str) -> Claim:
        higher, lower = (SMAC, baseline) if self._search.maximise else (baseline, SMAC)
        return Claim(
            text=f"SMAC's settings do better than {baseline_description}.",
            metric=self._search.metric,
            better={SETTINGS_FACTOR: higher},
            than={SETTINGS_FACTOR: lower},
        )

    def _create_runner(self, study: StudyConfig) -> StudyRunner:
        return StudyRunner(study, self._learners, self._evaluator)
