"""The reference of the built-in recipes and of every recipe setting."""

import inspect
from collections.abc import Iterator
from itertools import starmap

from docsite import ROOT
from docsite.reference.markup import (
    escape_text,
    format_code,
    format_code_list,
    format_paragraphs,
    format_table,
)
from docsite.reference.settings_tables import find_nested_class, format_settings_table
from simyard.policies import POLICIES, PolicySettings
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.config import run_config
from simyard_learner.config.algorithm_table import get_settings_class
from simyard_learner.config.recipe import Recipe

INTRODUCTION = """\
A recipe is a TOML file that selects an env, a policy and a training algorithm. Its key `base`
names a built-in recipe to inherit from, and `simyard train RECIPE --set KEY=VALUE` overrides any
setting. The defaults below apply where a recipe sets no value. `simyard recipes NAME` prints the
values that one recipe results in."""


def iter_blocks() -> Iterator[str]:
    """Yield the built-in recipes, and then the settings of each table."""
    yield "# Recipes"
    yield INTRODUCTION
    yield "## Built-in recipes"
    recipes = {
        name: run_config.build_recipe(run_config.load_builtin_recipe(name), {})
        for name in run_config.RECIPES.list_names()
    }
    rows = starmap(_build_recipe_row, recipes.items())
    yield format_table(("Recipe", "Env", "Budget", "Summary"), rows)

    fields = Recipe.model_fields
    table_names = [name for name, field in fields.items() if find_nested_class(field.annotation)]
    yield "## Settings"
    yield format_settings_table(Recipe, excluded_names=table_names)
    for name in table_names:
        if name != "policy":
            yield f"### {name}"
            yield format_paragraphs(fields[name].description)
            yield format_settings_table(find_nested_class(fields[name].annotation), f"{name}.")

    yield "## Algorithms"
    yield f"`objective` is one of {format_code_list(ALGORITHMS)}."
    for name, algorithm_class in ALGORITHMS.items():
        yield f"### {name}"
        yield format_paragraphs(algorithm_class.__doc__)
        yield _format_users([key for key, recipe in recipes.items() if recipe.objective == name])
        yield format_settings_table(get_settings_class(algorithm_class), f"{name}.")

    yield "## Policies"
    yield "Every policy has these settings, and those of its `kind` in the sections below."
    yield format_settings_table(PolicySettings, "policy.")
    for kind, settings_class in POLICIES.items():
        yield f"### {kind}"
        yield format_paragraphs(inspect.getmodule(settings_class).__doc__.partition("\n\n")[0])
        yield _format_users([key for key, recipe in recipes.items() if recipe.policy.kind == kind])
        yield format_settings_table(settings_class, "policy.", PolicySettings.model_fields)


def _format_users(recipe_names: list[str]) -> str:
    return f"Built-in recipes: {format_code_list(recipe_names)}." if recipe_names else ""


def _build_recipe_row(name: str, recipe: Recipe) -> tuple[str, ...]:
    path = run_config.RECIPES.get_path(name).relative_to(ROOT)
    budget = f"{recipe.steps:,} steps" if recipe.steps else f"{recipe.minutes:g} min"
    return f"[`{name}`](../../{path})", format_code(recipe.env), budget, escape_text(recipe.summary)
