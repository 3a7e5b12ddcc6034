"""Lists the built-in recipes without importing torch."""

from pathlib import Path

from simyard.config.documents import BuiltinConfigs, read_toml

RECIPES = BuiltinConfigs("recipe", Path(__file__).parents[1] / "recipes")


def read_recipe_text(name: str, key: str) -> str:
    """Return the top-level text `key` of the built-in recipe `name`, or else of its base."""
    values = read_toml(RECIPES.get_path(name))
    return str(values[key]) if key in values else read_recipe_text(values["base"], key)
