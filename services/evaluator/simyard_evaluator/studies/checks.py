"""Validates a study's targets, options and metrics with the services, before any work starts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from simyard.errors import OptionError, SimyardError, format_unknown_name
from simyard.targets import RANDOM, VERSUS, get_opponent_name
from simyard.v1 import learner_pb2
from simyard.wire.objects import write_object
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.service.client import EvaluatorClient
from simyard_evaluator.studies.config import Cell, RunSpec, StudyConfig, format_condition
from simyard_evaluator.studies.scheduler import LearnerClient, build_start_request


@dataclass
class CheckedStudy:
    """What the services reported about a valid study."""

    # By RunSpec.group_path: the recipe's digest and the inputs that a new run would have.
    recipes: dict[str, learner_pb2.CheckRunResponse] = field(default_factory=dict)
    run_targets: set[str] = field(default_factory=set)  # The targets that are stored runs.
    metric_names: dict[str, set[str]] = field(default_factory=dict)  # By condition label.


class StudyChecker:
    """Checks a study against the services that would train and evaluate it."""

    def __init__(
        self, config: StudyConfig, learners: Sequence[LearnerClient], evaluator: EvaluatorClient
    ) -> None:
        self._config, self._learners, self._evaluator = config, learners, evaluator
        self._checked = CheckedStudy()

    def check_cells(self, cells: Sequence[Cell], has_local_runs: bool = False) -> CheckedStudy:
        """Check each condition and target, and raise an error that names the first invalid one.

        The error's `__cause__` is the same error without the condition's label.
        `has_local_runs` states that a target is a run, even if its cell names an imported copy.
        """
        metric_names = self._checked.metric_names
        for cell in cells:
            name = format_condition(cell.condition)
            if name in metric_names and cell.training:
                continue
            try:
                names = set(self._check_cell(cell))
                metric_names[name] = metric_names.get(name, names) & names
            except SimyardError as error:
                raise type(error)(f"{name}: {error}") from error
        has_runs = has_local_runs or self._checked.recipes or self._checked.run_targets
        if "last" in self._config.checkpoints and not has_runs:
            raise OptionError(
                "checkpoints: 'last' has no effect, because no condition has a recipe,"
                " or a run as its target"
            )
        self._check_metrics()
        return self._checked

    def _check_cell(self, cell: Cell) -> Sequence[str]:
        """Return the names of the metrics that the cell's evaluation will have."""
        options = cell.options
        if cell.training is None:
            request = Request(target=cell.target, env=cell.settings.env, options=options)
            job = self._evaluator.check_request(request)
            if job.target_is_run:
                self._checked.run_targets.add(cell.target)
            return job.measures
        own_options = {key: value for key, value in options.items() if key != VERSUS}
        run = self._check_run(cell.training, write_object(own_options, "evaluate"))
        opponent = get_opponent_name(options)
        if opponent is None:
            return run.measures
        env_id, env_options_json = run.evaluation_env_id, run.evaluation_env_options_json
        if cell.opponent_training:
            self._check_run(cell.opponent_training, env_options_json, env_id)
        # No checkpoint exists yet, so a random policy substitutes for each untrained side.
        duel_options = json.loads(env_options_json) | {
            VERSUS: RANDOM if cell.opponent_training else opponent
        }
        duel = Request(target=RANDOM, env=env_id, options=duel_options)
        return self._evaluator.check_request(duel).measures

    def _check_run(
        self, run: RunSpec, evaluation_json: str, env_id: str = ""
    ) -> learner_pb2.CheckRunResponse:
        if not self._learners:
            raise OptionError("this study trains, so it needs a --learner too")
        learner = self._learners[0]
        request = learner_pb2.CheckRunRequest(
            run=build_start_request(run, resume=False),
            evaluation_json=evaluation_json,
            evaluation_env_id=env_id,
        )
        response = learner.call(learner.stub.CheckRun, request)
        self._checked.recipes[run.group_path] = response
        return response

    def _check_metrics(self) -> None:
        config, metric_names = self._config, self._checked.metric_names
        known_metrics = set[str]().union(*metric_names.values())
        metric_references = [("metrics", metric) for metric in config.metrics]
        metric_references += [
            (f"claims.{i}.metric", claim.metric) for i, claim in enumerate(config.claims)
        ]
        for index, pair in enumerate(config.relations):
            metric_references += [(f"relations.{index}", metric) for metric in pair]
            if known_metrics >= set(pair) and not any(
                names >= set(pair) for names in metric_names.values()
            ):
                raise OptionError(f"relations.{index}: no condition measures both of {pair}")
        for key, metric in metric_references:
            if metric not in known_metrics:
                raise OptionError(f"{key}: {format_unknown_name('metric', metric, known_metrics)}")
        for index, claim in enumerate(config.claims):
            for condition in (
                *config.list_conditions(claim.better),
                *config.list_conditions(claim.than),
            ):
                if claim.metric not in metric_names[format_condition(condition)]:
                    raise OptionError(
                        f"claims.{index}.metric: {format_condition(condition)} does not measure"
                        f" {claim.metric!r}, so the claim cannot be decided"
                    )
