"""Selects a study's levels and seeds, for --maps, --algorithms, --seeds and --quick."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simyard.errors import OptionError, format_unknown_name
from simyard.simulators.env_names import is_env_file
from simyard_evaluator.studies.recipe_files import is_recipe_file

MAP_FACTOR, ALGORITHM_FACTOR = "map", "algorithm"
MAX_SEED_COUNT, MAX_SEED_DIGITS = 1000, 20

type LevelTables = Mapping[str, Mapping[str, Any]]
"""The unparsed levels of one factor, by name."""


def parse_level_names(
    maps: Sequence[str] | None, algorithms: Sequence[str] | None
) -> dict[str, list[str]]:
    """Return the level names, by factor, in the repeatable options --maps and --algorithms."""
    names = {}
    for factor, values in ((MAP_FACTOR, maps), (ALGORITHM_FACTOR, algorithms)):
        if values:
            names[factor] = _split_list(",".join(values))
            if not names[factor]:
                raise OptionError(f"--{factor}s: give at least one name")
    return names


def parse_seeds(text: str) -> Sequence[int]:
    """Parse --seeds: a count of seeds from 0, or a list of seeds with at least one comma."""
    items = _split_list(text)
    if not items or not all(item.isdecimal() and len(item) <= MAX_SEED_DIGITS for item in items):
        raise OptionError(f"--seeds takes a count, or a list such as 3,4,5, not {text!r:.80}")
    if "," in text:
        return [int(item) for item in items]
    if not 1 <= int(text) <= MAX_SEED_COUNT:
        raise OptionError(
            f"--seeds: a count must be from 1 to {MAX_SEED_COUNT:,}, not {text};"
            f" for that one seed, write {text},"
        )
    return range(int(text))


def select_levels(study: Mapping[str, Any], names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Return the dumped `study` with only the levels `names` of those factors, in that order.

    An unlisted name adds a level to the factors `map` and `algorithm`. Claims about a level that
    is not selected are removed.
    """
    factors = dict(study["factors"])
    for factor, level_names in names.items():
        if factor not in factors:
            raise OptionError(f"this study has no factor {factor!r}, only {', '.join(factors)}")
        selected_levels = {}
        for requested_name in level_names:
            name, level = _find_or_create_level(factor, factors[factor], requested_name)
            if name in selected_levels:
                raise OptionError(f"{factor}: one is listed twice: {name!r}")
            selected_levels[name] = level
        factors[factor] = selected_levels

    def is_decidable(claim: Mapping[str, Any]) -> bool:
        sides = [*claim["better"].items(), *claim["than"].items()]
        return all(level in factors[factor] for factor, level in sides if factor in names)

    claims = list(filter(is_decidable, study["claims"]))
    quick = study["quick"] | {"levels": {}}
    return {**study, "factors": factors, "default_levels": {}, "claims": claims, "quick": quick}


def _split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _find_or_create_level(
    factor: str, levels: LevelTables, name: str
) -> tuple[str, Mapping[str, Any]]:
    for level_name in (name, *levels):  # An exact match precedes one in another case.
        if level_name in levels and level_name.casefold() == name.casefold():
            return level_name, levels[level_name]
    if factor == ALGORITHM_FACTOR:
        if is_recipe_file(name):
            return Path(name).stem, {"recipe": str(Path(name).absolute())}
        return name, {"recipe": name}
    if factor == MAP_FACTOR:
        if is_env_file(name):
            return Path(name).stem, {"env": name}
        first_env = next(iter(levels.values()))["env"] or ""
        simulator, separator, _ = first_env.partition("/")
        return name, {"env": f"{simulator}/{name}" if separator and "/" not in name else name}
    raise OptionError(f"{factor}: {format_unknown_name('level', name, levels)}")
