"""Converts a user's recipe file to a built-in recipe and overrides, which a learner accepts."""

from pathlib import Path
from typing import Any, NamedTuple

from simyard.config.documents import read_toml
from simyard.errors import OptionError


class RecipeFile(NamedTuple):
    """The content of a recipe file, without its `seed` and `summary`."""

    base: str  # The built-in recipe that `settings` override, or "" if there is none.
    env: str | None
    settings: dict[str, Any]


def is_recipe_file(recipe: str) -> bool:
    """Return whether `recipe` is a path. No built-in name has a suffix or a directory."""
    path = Path(recipe)
    return bool(path.suffix or len(path.parts) > 1)


def read_recipe_file(path: Path) -> RecipeFile:
    """Read the recipe at `path`. A learner validates its settings."""
    values = read_toml(path)
    for key in ("base", "env"):
        if not isinstance(values.get(key, ""), str):
            raise OptionError(f"{path}: {key}: must be a string, not {values[key]!r:.80}")
    settings = {key: values[key] for key in values.keys() - {"base", "env", "seed", "summary"}}
    return RecipeFile(values.get("base", ""), values.get("env"), settings)
