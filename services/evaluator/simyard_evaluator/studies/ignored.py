"""Finds the settings of a study file that would have no effect, without calling any service."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from simyard.config.documents import flatten_tables

if TYPE_CHECKING:
    from simyard_evaluator.studies.config import Level, StudyConfig

NO_TRAINING_MESSAGE = "it has no effect, because no condition that it applies to has a recipe"
OVERRIDDEN_MESSAGE = "it has no effect, because a later factor overrides it in every condition"


def find_ignored_settings(config: "StudyConfig") -> Iterator[str]:
    """Yield a message, which starts with the key, for each setting that affects no condition.

    A top-level value that every level overrides is a default, and is not reported.
    """
    if not config.has_training():
        given = {
            "train": config.train,
            "seeds": "seeds" in config.model_fields_set and len(config.seeds) > 1,
            "quick.train": "train" in config.quick.model_fields_set and config.quick.train,
            "quick.seeds": "seeds" in config.quick.model_fields_set and len(config.quick.seeds) > 1,
        }
        yield from (f"{key}: {NO_TRAINING_MESSAGE}" for key, is_given in given.items() if is_given)
    yield from _find_ignored_level_settings(config)


def _find_ignored_level_settings(config: "StudyConfig") -> Iterator[str]:
    """Merge levels whose values are their own keys, and report the keys that no condition uses."""
    traced_factors = {}
    for factor, levels in config.factors.items():
        traced_factors[factor] = {
            name: _trace_level(level, f"factors.{factor}.{name}") for name, level in levels.items()
        }
    traced = config.model_copy(update={"factors": traced_factors})
    merged_keys, effective_keys = set[str](), set[str]()
    for condition in traced.list_conditions():
        settings = traced.resolve_settings(condition)
        merged_keys.update(_list_keys(settings))
        effective = settings if settings.recipe else settings.model_copy(update={"train": {}})
        effective_keys.update(_list_keys(effective))
    for levels in traced_factors.values():
        for level in levels.values():
            for key in _list_keys(level):
                if key not in effective_keys:
                    message = NO_TRAINING_MESSAGE if key in merged_keys else OVERRIDDEN_MESSAGE
                    yield f"{key}: {message}"


def _trace_level(level: "Level", prefix: str) -> "Level":
    """Return a copy of `level` in which each value is replaced by its dotted key."""
    traced: dict[str, Any] = {
        name: f"{prefix}.{name}" for name in ("recipe", "target", "env") if getattr(level, name)
    }
    traced["targets"] = level.targets and [f"{prefix}.targets"]
    traced["train"] = _trace_table(level.train, f"{prefix}.train")
    traced["evaluate"] = _trace_table(level.evaluate, f"{prefix}.evaluate")
    traced["versus"] = level.versus and _trace_level(level.versus, f"{prefix}.versus")
    return level.model_copy(update=traced)


def _trace_table(table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    traced: dict[str, Any] = {}
    for name, value in table.items():
        key = f"{prefix}.{name}"
        traced[name] = _trace_table(value, key) if isinstance(value, Mapping) else key
    return traced


def _list_keys(traced: "Level") -> list[str]:
    values = flatten_tables(traced.model_dump()).values()
    return [value for value in values if isinstance(value, str)] + (traced.targets or [])
