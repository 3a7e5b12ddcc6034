"""Resolves what users type for an env: an id, a variant alone such as 3m, or a file."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from simyard.config.documents import read_toml
from simyard.errors import OptionError
from simyard.registry import ENVS
from simyard.simulators.base import SIMULATORS
from simyard.simulators.python_envs import GYMNASIUM, PETTINGZOO, is_python_env

# The prefix that an id needs, by the form of that library's own names.
_LIBRARY_NAME_FORMS = {GYMNASIUM: r"[\w./:-]+-v\d+", PETTINGZOO: r"[\w.]+_v\d+"}


@dataclass(frozen=True)
class EnvFile:
    """Marks the option that a file sets when it is given in place of an env id.

    The file selects `variant`. If several simulators accept its suffix, it is TOML, and belongs to
    the one whose `keys` have the most in common with its own top-level keys.
    """

    suffixes: Collection[str]
    keys: Collection[str]
    variant: str = ""


class _FileOption(NamedTuple):
    env_id: str
    name: str
    keys: Collection[str]


def resolve_env_name(name: str) -> str:
    """Return the id of a built-in variant such as "3m", in any case. Any other name is unchanged.

    An existing id, such as a plug-in's, has priority over a variant of the same name.
    """
    if name in SIMULATORS or is_python_env(name):
        return name
    variant_ids = [
        _join_id(simulator_name, name)
        for simulator_name, simulator in SIMULATORS.items()
        if name and simulator.has_variant(name)
    ]
    matching_ids = variant_ids or _index_listed_ids().get(name.casefold(), [])
    return matching_ids[0] if len(matching_ids) == 1 else name


def resolve_env(name: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the env id and the options that `name` and `options` select together.

    If `name` is a file, its path becomes an option, which `simulators.read_files` then reads. This
    may open the file too, so a service must use `resolve_env_name` for a client's request.
    """
    candidates = list(_find_file_options(name))
    if not candidates:
        return resolve_env_name(name), dict(options)
    keys = read_toml(Path(name)).keys() if len(candidates) > 1 else set()
    file_option = max(candidates, key=lambda candidate: len(keys & set(candidate.keys)))
    if file_option.name in options:
        raise OptionError(
            f"the env {name} sets the option {file_option.name} of {file_option.env_id},"
            " so that option must not be given too"
        )
    return file_option.env_id, {**options, file_option.name: name}


def resolve_recipe_env(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `resolve_env` to the keys `env` and `env_options` of a recipe's `overrides`.

    Only a file is resolved. The learner resolves a variant's name, since it knows its plug-ins.
    """
    name, options = overrides.get("env"), overrides.get("env_options", {})
    if not (isinstance(name, str) and isinstance(options, Mapping) and is_env_file(name)):
        return dict(overrides)
    env_id, options = resolve_env(name, options)
    return {**overrides, "env": env_id, "env_options": options}


def is_env_file(name: str) -> bool:
    """Return whether `name` has the suffix of a file that defines an env."""
    return any(_find_file_options(name))


def format_unknown_env(name: str) -> str:
    """Return the error message for the unknown env `name`, with the ids that it may have meant."""
    suggestion = _suggest_env_id(name)
    if suggestion:
        return f"unknown env {name!r:.80}; did you mean {suggestion!r}?"
    prefix = name.partition("/")[0]
    if prefix in SIMULATORS:
        example_id = _join_id(prefix, SIMULATORS[prefix].list_variants()[0])
        return (
            f"unknown env {name!r:.80}; `simyard envs {prefix}` lists the ids of {prefix},"
            f" such as {example_id}"
        )
    forms = [
        _join_id(simulator_name, "NAME" if any(simulator.list_variants()) else "")
        for simulator_name, simulator in SIMULATORS.items()
    ]
    choices = ", ".join([*forms, *ENVS, f"{GYMNASIUM}/ID", f"{PETTINGZOO}/MODULE"])
    return f"unknown env {name!r:.80}; choose from: {choices} (`simyard envs` lists the names)"


def _suggest_env_id(name: str) -> str | None:
    for prefix, pattern in _LIBRARY_NAME_FORMS.items():
        library_name = name.removeprefix("gym/")
        if re.fullmatch(pattern, library_name[:200]):
            return f"{prefix}/{library_name}"
    ids_by_name = _index_listed_ids() | {env_id.casefold(): [env_id] for env_id in ENVS}
    # Compare the last components, since a shared prefix makes any two ids similar. This also finds
    # a variant under a wrong prefix, as in smac/3m.
    ids_by_ending = {key.rpartition("/")[2]: env_ids for key, env_ids in ids_by_name.items()}
    ending = name.rpartition("/")[2].casefold()[:200]
    nearest_endings = difflib.get_close_matches(ending, ids_by_ending, n=1)
    return ids_by_ending[nearest_endings[0]][0] if nearest_endings else None


def _index_listed_ids() -> dict[str, list[str]]:
    """Return the listed env ids by their case-folded id, and by their case-folded variant."""
    ids_by_name: dict[str, list[str]] = {}
    for simulator_name, simulator in SIMULATORS.items():
        for variant in simulator.list_variants():
            env_id = _join_id(simulator_name, variant)
            for name in filter(None, (env_id, variant)):
                ids_by_name.setdefault(name.casefold(), []).append(env_id)
    return ids_by_name


def _find_file_options(name: str) -> Iterator[_FileOption]:
    suffix = Path(name).suffix.lower()
    for simulator_name, simulator in SIMULATORS.items():
        for option_name, field in simulator.options.model_fields.items():
            for marker in field.metadata:
                if isinstance(marker, EnvFile) and suffix in marker.suffixes:
                    env_id = _join_id(simulator_name, marker.variant)
                    yield _FileOption(env_id, option_name, marker.keys)


def _join_id(simulator_name: str, variant: str) -> str:
    return f"{simulator_name}/{variant}" if variant else simulator_name
