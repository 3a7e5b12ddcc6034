"""Compares stored runs as a one-factor study. Runs that differ only by seed form one level."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from simyard import simulators
from simyard.errors import OptionError
from simyard.evaluation import EvalConfig, collect_episode_metrics, describe_metrics
from simyard.evaluation.replays import Replay
from simyard.runs import Run
from simyard.targets import load_target
from simyard_evaluator.studies.analysis import ConditionEpisodes
from simyard_evaluator.studies.config import Level, StudyConfig, format_condition
from simyard_evaluator.studies.run_links import find_condition_name
from simyard_evaluator.studies.runner import MAX_REPLAYS, StudyOutcome

RUN_FACTOR = "run"
IGNORED_RECIPE_KEYS = ("seed", "summary", "device", "threads")  # Recipe keys ignored in grouping.
MAX_GROUP_NAME_LENGTH = 70


def group_runs(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Group the runs that have equal recipes, and return each group by name, sorted by seed."""
    paths = [run.directory.path for run in runs]
    if len(set(paths)) < len(paths):
        raise OptionError("a run is named twice")
    groups = defaultdict(list)
    root = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    recipes = [run.read_metadata()["recipe"] | dict.fromkeys(IGNORED_RECIPE_KEYS) for run in runs]
    for run, recipe in zip(runs, recipes, strict=True):
        # Compare by value rather than as JSON, since a resumed run stores 0 as 0.0.
        groups[recipes.index(recipe)].append(run)
    groups_by_name = {}
    for index, group in enumerate(groups.values()):
        if len({_get_seed(run) for run in group}) < len(group):
            raise OptionError(
                f"two runs like {group[0].directory} share a seed, so they count as one"
            )
        suffix = f" and {len(group) - 1} more" if group[1:] else ""
        directory = group[0].directory
        path_name = posixpath.relpath(directory.path, root)[-MAX_GROUP_NAME_LENGTH:] + suffix
        name = find_condition_name(directory) or path_name
        name = "".join(character if character.isprintable() else "?" for character in name)
        groups_by_name[f"{name} ({index + 1})" if name in groups_by_name else name] = sorted(
            group, key=_get_seed
        )
    return groups_by_name


def compare_runs(
    groups: dict[str, list[Run]], eval_config: EvalConfig
) -> tuple[StudyConfig, StudyOutcome]:
    """Evaluate each run's best checkpoint on the same episodes, and return them as a study."""
    recipes = [group[0].read_metadata()["recipe"] for group in groups.values()]
    envs = {recipe["env"] for recipe in recipes}
    if len(envs) > 1:
        raise OptionError(f"runs of different envs cannot be compared: {', '.join(sorted(envs))}")
    outcome = StudyOutcome()
    (env_id,) = envs
    catalog = simulators.get_metric_catalog(env_id)
    main_names = []
    for (name, group), recipe in zip(groups.items(), recipes, strict=True):
        targets = [load_target(str(run.directory), None, {}) for run in group]
        rows = [collect_episode_metrics(target, eval_config) for target in targets]
        tables = {metric: np.stack([row[metric] for row in rows]) for metric in rows[0]}
        model = describe_metrics(targets[0].spec.env_id, targets[0].spec.options)
        main_names.append(catalog.select_main_name(tables, recipe["checkpoints"]["metric"]))
        outcome.condition_episodes.append(
            ConditionEpisodes(
                {RUN_FACTOR: name},
                [_get_seed(run) for run in group],
                tables,
                model,
                env_id,
                [str(run.directory) for run in group],
                [run.read_curves(tables) for run in group],
            )
        )
        if len(outcome.replays) < MAX_REPLAYS:
            outcome.replays[format_condition({RUN_FACTOR: name})] = Replay.record(
                targets[0], eval_config
            )
    config = StudyConfig(
        summary=f"Runs on {env_id}.",
        episodes=eval_config.episodes,
        episode_seed=eval_config.seed,
        metrics=list(dict.fromkeys([*main_names, "return"])),
        factors={RUN_FACTOR: {name: Level(target=name) for name in groups}},
    )
    return config, outcome


def _get_seed(run: Run) -> int:
    return int(run.read_metadata()["recipe"]["seed"])
