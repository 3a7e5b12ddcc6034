"""Rates a run's checkpoints by a tournament, in which each match is one of the evaluator's jobs."""

from collections.abc import Callable
from itertools import combinations, pairwise, product

import numpy as np

from simyard import simulators
from simyard.errors import NotFoundError, OptionError, ServiceError
from simyard.evaluation import EvalConfig
from simyard.runs import Run
from simyard.store.records import write_record
from simyard.targets import RANDOM, SCRIPTED, VERSUS
from simyard.v1.evaluator_pb2 import JOB_STATE_DONE
from simyard_evaluator.jobs.requests import MAX_TIME_LIMIT_SECONDS, Request
from simyard_evaluator.jobs.retries import call_with_retry
from simyard_evaluator.ratings.estimation import (
    RATINGS_FILE_NAME,
    Match,
    PlayerRating,
    Ratings,
    fit_ratings,
)
from simyard_evaluator.service.client import EvaluatorClient, get_state_name

MAX_CHECKPOINTS = 12  # Evenly spaced. The best checkpoint is rated as well.
MAX_GAMES_PER_MATCH = 512
SECOND_TEAM_SUFFIX = " (second team)"


class Tournament:
    """Schedules and runs the matches that rate a run's checkpoints.

    The scripts and the random policy play a round robin. Each checkpoint plays every script, the
    first checkpoint and its successor. The first checkpoint also plays the random policy.

    If the two teams differ, each match is also played with the teams exchanged. That requires
    checkpoints that fit both teams. Others play only the first team, and each script then has a
    separate rating as the second team.
    """

    def __init__(self, run: Run, eval_config: EvalConfig) -> None:
        if not 2 <= eval_config.episodes <= MAX_GAMES_PER_MATCH:
            raise OptionError(
                f"games must be from 2 to {MAX_GAMES_PER_MATCH}, not {eval_config.episodes}"
            )
        recipe = run.read_metadata()["recipe"]
        self._run, self._eval_config = run, eval_config
        self._env, self._options = recipe["env"], recipe["env_options"]
        simulators.get_two_sided_options(self._env)
        updates = run.list_updates()
        if not updates:
            raise NotFoundError(f"the run at {run.directory} has no checkpoint yet")
        spaced_indices = np.unique(
            np.linspace(0, len(updates) - 1, MAX_CHECKPOINTS).round().astype(int)
        )
        rated_updates = sorted(
            {run.get_best_update(), *(updates[index] for index in spaced_indices)}
        )
        self._updates = {f"update {update}": update for update in rated_updates}
        self._steps = {
            name: int(run.read_progress(update)["steps"]) for name, update in self._updates.items()
        }
        scripts = [SCRIPTED + name for name in simulators.list_script_names(self._env)]
        checkpoint_names = list(self._updates)
        first, *later = checkpoint_names
        pairs = [
            *combinations([*scripts, RANDOM], 2),
            *((name, script) for name in checkpoint_names for script in scripts),
            (first, RANDOM),
            *((name, first) for name in later),
            *((newer, older) for older, newer in pairwise(later)),
        ]
        simulator = simulators.get_simulator(self._env)
        options = simulators.parse_options(self._env, self._options)
        if not simulator.get_second_team_options(simulators.parse_env_id(self._env)[1], options):
            self.pairs: list[tuple[str, str]] = pairs
        elif simulator.self_play_options.items() <= options.model_dump().items():
            self.pairs = pairs + [(second, first) for first, second in pairs]
        else:
            baselines = [*scripts, RANDOM]
            self.pairs = [
                (name, baseline + SECOND_TEAM_SUFFIX)
                for name, baseline in product([*baselines, *checkpoint_names], baselines)
            ]

    def play_matches(
        self, evaluator: EvaluatorClient, on_match: Callable[[], object] = lambda: None
    ) -> Ratings:
        """Play every match, write the ratings to the run's directory, and return them."""
        job_ids = [evaluator.submit_job(self.build_match_request(*pair)).id for pair in self.pairs]
        matches = []
        for (first, second), job_id in zip(self.pairs, job_ids, strict=True):
            *_, job = call_with_retry(lambda: list(evaluator.watch_job(job_id)))  # noqa: B023
            if job.state != JOB_STATE_DONE:
                raise ServiceError(
                    f"the job for {first} against {second} is {get_state_name(job)}: {job.error}"
                )
            episode_metrics, _ = evaluator.get_episodes(job_id)
            won, lost = (int(episode_metrics[name].sum()) for name in ("won", "lost"))
            drawn = self._eval_config.episodes - won - lost
            matches.append(Match(first=first, second=second, won=won, lost=lost, drawn=drawn))
            on_match()
        players = [
            PlayerRating(name=name, steps=self._steps.get(name), rating=rating)
            for name, rating in fit_ratings(matches).items()
        ]
        ratings = Ratings(players=players, matches=matches)
        write_record(self._run.directory / RATINGS_FILE_NAME, ratings.model_dump())
        return ratings

    def build_match_request(self, first: str, second: str) -> Request:
        """Return the evaluator's request for the match between two players of `pairs`."""

        def resolve_target(name: str) -> str:
            return (
                str(self._run.get_checkpoint_path(self._updates[name]))
                if name in self._updates
                else name.removesuffix(SECOND_TEAM_SUFFIX)
            )

        return Request(
            target=resolve_target(first),
            env=self._env,
            options={**self._options, VERSUS: resolve_target(second)},
            trial=self._eval_config,
            time_limit=MAX_TIME_LIMIT_SECONDS,
        )
