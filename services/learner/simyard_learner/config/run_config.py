"""Loads recipes, applies overrides and builds the configuration of a new or resumed run."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simyard import simulators
from simyard.checkpoints import Checkpoint, CheckpointMetadata
from simyard.config.documents import read_toml
from simyard.config.plain_data import check_plain_data
from simyard.errors import OptionError, StoreError
from simyard.registry import ENVS
from simyard.runs import Run
from simyard.simulators.env_names import resolve_env_name, resolve_recipe_env
from simyard.simulators.python_envs import authorize_stored_env
from simyard.store import StorePath
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.config.builtin_recipes import RECIPES
from simyard_learner.config.recipe import Recipe, apply_overrides

# Settings that a resumed run may change. Its checkpoints and scores do not depend on them.
_ADJUSTABLE_SETTINGS = (
    "minutes",
    "steps",
    "device",
    "threads",
    "execution.compile",
    "execution.cuda_graphs",
    "execution.env_groups",
    "checkpoints.every_seconds",
    "checkpoints.keep",
    "checkpoints.keep_best",
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecipeSource:
    """The unvalidated values of a recipe, and where they came from."""

    label: str  # The recipe's name in error messages.
    origin: str  # Identifies the recipe: its built-in name, or a digest of its file.
    values: Mapping[str, Any]


# The base of a recipe that is given entirely as overrides.
_EMPTY_SOURCE = RecipeSource("the recipe", "settings", {})


@dataclass(frozen=True)
class RunConfig:
    """What a `Runner` executes: a run directory, a validated recipe and whether to resume."""

    run: Run
    recipe: Recipe
    origin: str
    resume: bool


def load_builtin_recipe(name: object) -> RecipeSource:
    """Load the built-in recipe `name`."""
    return RecipeSource(
        f"recipe {name}", f"built-in:{name}", _read_recipe_file(RECIPES.get_path(name))
    )


def load_recipe(recipe: str | os.PathLike[str] | Mapping[str, Any]) -> RecipeSource:
    """Load a built-in recipe by its name, or else a TOML file by its path or its content."""
    if isinstance(recipe, Mapping):
        label = "the recipe"
        check_plain_data(recipe, label)
        values = _apply_base(dict(recipe))
    elif not isinstance(recipe, str | os.PathLike):
        raise OptionError(f"a recipe is a name, a path or a dict, not {recipe!r:.80}")
    elif recipe in RECIPES.list_names():
        return load_builtin_recipe(recipe)
    else:
        label = os.fspath(recipe)
        values = _read_recipe_file(RECIPES.resolve_name_or_path(label))
    digest = hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
    return RecipeSource(label, f"file:{digest}", values)


def read_stored_recipe(run: Run) -> Recipe:
    """Parse the recipe of `run`. If a plug-in of the run is missing, the error names that."""
    try:
        recipe = Recipe.parse(run.read_metadata()["recipe"], str(run.metadata_file))
    except OptionError:
        _require_plugins(run)
        raise
    if recipe.env not in ENVS and recipe.env not in simulators.env_ids():
        _require_plugins(run)
    for options in (recipe.env_options, recipe.training_options):
        authorize_stored_env(recipe.env, options)
    return recipe


def inline_env_files(
    source: RecipeSource | None, overrides: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return `overrides` with a file in `env` or in the env options replaced by its content.

    This reads local files, so a service must not call it on a client's request.
    """
    overrides = resolve_recipe_env(overrides)
    values = resolve_recipe_env(_apply_user_overrides(source.values if source else {}, overrides))
    env, options = values.get("env"), values.get("env_options")
    if not isinstance(env, str) or not isinstance(options, Mapping):
        return overrides
    return {**overrides, "env": env, "env_options": simulators.read_files(env, options)}


def build_recipe(source: RecipeSource | None, overrides: Mapping[str, Any]) -> Recipe:
    """Apply `overrides` to `source` and validate the result. None is an empty recipe."""
    source = source or _EMPTY_SOURCE
    recipe = Recipe.parse(_apply_user_overrides(source.values, overrides), source.label)
    _require_portable_options(source, recipe.env)
    return recipe


def create_run_config(
    directory: StorePath, source: RecipeSource | None, overrides: Mapping[str, Any], resume: bool
) -> RunConfig:
    """Return the configuration for starting or resuming the run in `directory`.

    A new run needs an unused directory. A resumed run uses its stored recipe: `source`, if given,
    must match it, and `overrides` may change only the adjustable settings.
    """
    if not resume:
        recipe = build_recipe(source, overrides)
        Run(directory).require_unused()
        return RunConfig(Run(directory), recipe, (source or _EMPTY_SOURCE).origin, resume)

    run = Run.open(directory)
    run_info = run.read_metadata()
    if source and source.origin != run_info["origin"]:
        raise OptionError(
            f"{directory} was not trained with {source.label} as that is now;"
            " leave the recipe out to resume with the run's own"
        )
    stored_recipe = read_stored_recipe(run)
    values = _apply_user_overrides(stored_recipe.model_dump(), overrides)
    recipe = Recipe.parse(values, str(directory))
    change = _describe_fixed_change(stored_recipe, recipe)
    if change:
        raise OptionError(
            f"a resumed run cannot change {change}; it can change {', '.join(_ADJUSTABLE_SETTINGS)}"
        )
    return RunConfig(run, recipe, run_info["origin"], resume)


def resume_or_create_run(directory: StorePath, recipe: Recipe, origin: str) -> RunConfig:
    """Return a configuration that resumes `directory` if it holds a run of exactly `recipe`.

    Otherwise the configuration starts a new run, and the directory must be unused. This makes
    restarting an interrupted command idempotent.
    """
    run = Run(directory)
    run_exists = run.metadata_file.is_file()
    if run_exists and read_stored_recipe(run) == recipe:
        return RunConfig(run, recipe, origin, resume=True)
    run.require_unused()
    return RunConfig(run, recipe, origin, resume=False)


def require_same_recipe(config: RunConfig, metadata: CheckpointMetadata) -> None:
    """Raise StoreError unless `config.recipe` is the recipe in the checkpoint's `metadata`.

    This detects damage to a run.json that was written without a checksum. A plug-in whose code has
    changed since the checkpoint only causes a warning, so that a run can resume after a fix.
    """
    checkpoint_file = config.run.get_checkpoint_path(metadata.update)
    checkpoint_recipe = Recipe.parse(metadata.recipe, str(checkpoint_file))
    change = _describe_fixed_change(checkpoint_recipe, config.recipe)
    if change:
        raise StoreError(
            f"{config.run.metadata_file} is damaged, or is not the run of {checkpoint_file}:"
            f" it changes {change}"
        )
    current_plugins = config.recipe.find_plugins().values()
    current_digests = {plugin.digest for plugin in current_plugins}
    for plugin in dict.fromkeys(metadata.plugins.values()):
        if plugin.digest not in current_digests:
            log.warning("the plug-in %s has changed since update %d", plugin, metadata.update)


def _apply_user_overrides(
    values: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Apply `overrides` to `values`, and expand a short name in `env`, such as 3m."""
    merged_values = apply_overrides(values, overrides)
    if isinstance(merged_values.get("env"), str):
        merged_values["env"] = resolve_env_name(merged_values["env"])
    return merged_values


def _require_portable_options(source: RecipeSource, env_id: str) -> None:
    """Raise OptionError if `source` has options of its own simulator that `env_id` lacks."""
    own_env_id = source.values.get("env")
    if own_env_id == env_id or env_id in ENVS or own_env_id not in simulators.env_ids():
        return
    known_names = simulators.get_options_class(env_id).model_fields
    for table_name in ("env_options", "training_options"):
        table = source.values.get(table_name)
        for name in table if isinstance(table, Mapping) else ():
            is_own_option = name in simulators.get_options_class(own_env_id).model_fields
            if is_own_option and name not in known_names:
                raise OptionError(
                    f"{source.label} is for envs like {own_env_id}: it sets {table_name}.{name},"
                    f" which {env_id} does not have; the recipe ppo suits any env"
                )


def _require_plugins(run: Run) -> None:
    """Raise PluginError if the last checkpoint of `run` used a plug-in that is not enabled."""
    updates = run.list_updates()
    if updates:
        metadata = Checkpoint.load(run.get_checkpoint_path(updates[-1])).metadata
        metadata.require_plugins(metadata.env)
        metadata.require_plugin("algorithm", metadata.recipe["objective"], ALGORITHMS)


def _describe_fixed_change(before: Recipe, after: Recipe) -> str | None:
    """Describe the first changed setting that is not adjustable, if there is one."""
    old_values = dict(_flatten_settings(before.model_dump()))
    for key, value in _flatten_settings(after.model_dump()):
        if key not in _ADJUSTABLE_SETTINGS and value != old_values.get(key):
            return f"{key} from {old_values.get(key)!r} to {value!r}"
    return None


def _read_recipe_file(path: Path) -> dict[str, Any]:
    return _apply_base(read_toml(path))


def _apply_base(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values`, laid over the built-in recipe that their key `base` names, if any."""
    if "base" not in values:
        return values
    base = load_builtin_recipe(values.pop("base"))
    return apply_overrides(base.values, values)


def _flatten_settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a (dotted key, value) pair for every leaf of the nested `values`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
