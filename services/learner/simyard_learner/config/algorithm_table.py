"""Parses the table of a recipe's algorithm with the settings class that the algorithm declares."""

import functools
import inspect
import types
from collections.abc import Collection, Mapping
from typing import Any, get_args

from pydantic import TypeAdapter

from simyard.errors import OptionError, PluginError
from simyard_learner.algorithms.base import ALGORITHMS, AlgorithmSettings

DEFAULT_OBJECTIVE = "ppo"

# Recipes were formerly stored with all of these tables, of which the unused ones held defaults.
_FORMERLY_STORED_TABLES = {"ppo", "ddpg", "fbts", "avi", "sl"}


def get_settings_class(algorithm_class: type) -> type[AlgorithmSettings]:
    """Return the settings class of `algorithm_class`, or raise PluginError if it declares none.

    A class declares it as the type argument of its base, as in `Algorithm[PpoSettings]`, or, when
    it extends another algorithm, with the annotation `settings: OwnSettings`.
    """
    for owner in algorithm_class.__mro__:
        candidates = [inspect.get_annotations(owner, eval_str=True).get("settings")]
        for base in types.get_original_bases(owner):
            candidates += get_args(base)
        for candidate in candidates:
            if isinstance(candidate, type) and issubclass(candidate, AlgorithmSettings):
                return candidate
    raise PluginError(
        f"the algorithm {algorithm_class.__name__} declares no settings class: derive it from"
        " Algorithm[OwnSettings], where OwnSettings is a subclass of AlgorithmSettings"
    )


def parse_algorithm_table(
    values: Mapping[str, Any], field_names: Collection[str]
) -> dict[str, Any]:
    """Return the recipe `values` with the table that `objective` names parsed, and no other.

    `field_names` are the recipe's other keys. Raises ValueError if `objective` is unknown, if its
    table is invalid, or if `values` has settings for another algorithm.
    """
    objective = values.get("objective", DEFAULT_OBJECTIVE)
    adapter = _create_table_adapter(ALGORITHMS.get_entry(objective))
    if objective in field_names:
        raise PluginError(
            f"the plug-in {ALGORITHMS.get_plugin(objective)} must rename its algorithm"
            f" {objective!r}, which is a setting of every recipe"
        )
    table_names = [name for name in ALGORITHMS if name not in field_names]
    if not values.keys() >= _FORMERLY_STORED_TABLES:
        for name in table_names:
            if name != objective and values.get(name, {}) != {}:
                raise OptionError(f"{name}: it would have no effect, with objective = {objective}")
    other_values = {key: value for key, value in values.items() if key not in table_names}
    return other_values | adapter.validate_python({objective: values.get(objective, {})})


@functools.cache
def _create_table_adapter(algorithm_class: type) -> TypeAdapter[dict[str, AlgorithmSettings]]:
    """Return a validator of {name: table}, whose errors have the dotted key "name.setting"."""
    table_type: Any = types.GenericAlias(dict, (str, get_settings_class(algorithm_class)))
    return TypeAdapter(table_type)
