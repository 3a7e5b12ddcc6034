"""Decides which Python envs a process may import, and where it finds hosted envs.

A Python env's id may name a module, and its text options may be paths. So a service opens only what
its operator enabled, and a stored file opens only standard envs unless the user agrees. The state
is in environment variables, so that child processes inherit it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any

from simyard.errors import OptionError

PATTERNS_VARIABLE = "SIMYARD_ALLOW_ENVS"
"""Comma-separated patterns: `ID` enables an env, and `ID#OPTION` also text in that option."""
ROLE_VARIABLE = "SIMYARD_ENV_ROLE"
HOSTED_ADDRESS_VARIABLE = "SIMYARD_HOSTED_ADDRESS"

# Gymnasium's own registry, and the env modules of the packages that its maintainers publish.
_STANDARD_ID = re.compile(
    r"gymnasium/((ale_py|gymnasium_robotics|highway_env|metaworld|minigrid|miniworld):)?[^:]+"
    r"|pettingzoo/(pettingzoo\.(atari|butterfly|classic|sisl)|mpe2|magent2\.environments)"
    r"\.\w+_v\d+(:(env|parallel_env|raw_env))?"
)
_LIBRARY_ID = re.compile(r"(gymnasium|pettingzoo)/[\w./:-]+")
_PATTERN_FORMAT = re.compile(r"[\w./:*-]+(#[\w*-]+)?")
_PLAIN_WORD = re.compile(r"[\w -]*")  # not a URL, a module's function, or a path with a directory
_RENDER_ARGUMENT = ("render_mode", "rgb_array")


class Role(StrEnum):
    """Who names the envs that this process opens."""

    USER = "user"  # the user who started it
    LOCAL_SERVICE = "local"  # the clients of a service that one of the user's commands started
    SERVICE = "service"


def get_role() -> Role:
    """Return this process's role. An unknown value counts as the most restricted one."""
    value = os.environ.get(ROLE_VARIABLE, Role.USER)
    return Role(value) if value in Role else Role.SERVICE


def list_patterns() -> list[str]:
    """Return the enabled patterns."""
    return list(filter(None, map(str.strip, os.environ.get(PATTERNS_VARIABLE, "").split(","))))


def allow_env(pattern: str) -> None:
    """Enable the envs that match `pattern`, such as "gymnasium/*", in child processes too.

    `*` matches any text without a colon, so `gymnasium/*` enables no id that imports a module.
    """
    if not _PATTERN_FORMAT.fullmatch(pattern):
        raise OptionError(
            f"--allow-env must be ID or ID#OPTION, in which * matches any text, not {pattern!r:.80}"
        )
    os.environ[PATTERNS_VARIABLE] = ",".join(dict.fromkeys([*list_patterns(), pattern]))


def allow_named_envs(env_ids: Iterable[object]) -> None:
    """Enable the Python envs among `env_ids`, which the user typed, for child services."""
    for env_id in dict.fromkeys(map(str, env_ids)):
        if _LIBRARY_ID.fullmatch(env_id):
            allow_env(env_id)


def authorize_env(env_id: str, arguments: Mapping[str, Any], *, is_plugin: bool) -> None:
    """Raise OptionError unless this process may call the factory of `env_id` with `arguments`.

    The user's own process always may. That also enables the env for the checkpoints that it loads
    and the services that it starts.
    """
    role = get_role()
    missing_patterns = _list_missing_patterns(env_id, arguments, role, is_plugin)
    if role is Role.USER:
        for pattern in filter(_PATTERN_FORMAT.fullmatch, missing_patterns):
            allow_env(pattern)
    elif missing_patterns:
        raise OptionError(
            f"this service's operator has not enabled {_describe_patterns(missing_patterns)};"
            f" start it with {_format_flags(missing_patterns)}"
        )


def authorize_stored_env(env_id: str, arguments: Mapping[str, Any], *, is_plugin: bool) -> None:
    """Raise OptionError if a stored file's env needs the user's consent, and does not have it."""
    missing_patterns = _list_missing_patterns(env_id, arguments, Role.USER, is_plugin)
    if missing_patterns:
        raise OptionError(
            f"this file names {_describe_patterns(missing_patterns)}, which may import code or"
            f" open files; if you trust it, add {_format_flags(missing_patterns)}"
        )


def set_hosted_address(address: str | None) -> None:
    """Make the first server in `address` the default for hosted envs, in child processes too."""
    if address:
        os.environ[HOSTED_ADDRESS_VARIABLE] = address.split(",")[0].strip()


def _list_missing_patterns(
    env_id: str, arguments: Mapping[str, Any], role: Role, is_plugin: bool
) -> list[str]:
    """Return the patterns that would have to be enabled for `env_id` with `arguments`."""
    is_strict = role is Role.SERVICE
    split_patterns = [pattern.partition("#") for pattern in list_patterns()]
    option_patterns = [
        option_pattern
        for id_pattern, _, option_pattern in split_patterns
        if _matches_pattern(env_id, id_pattern)
    ]
    missing_patterns = []
    for name, value in arguments.items():
        texts = [] if (name, value) == _RENDER_ARGUMENT else list(_iterate_texts(value))
        is_harmless = not texts or (not is_strict and all(map(_PLAIN_WORD.fullmatch, texts)))
        if not (is_harmless or any(_matches_pattern(name, pattern) for pattern in option_patterns)):
            missing_patterns.append(f"{env_id}#{name}")
    is_standard = not is_strict and _STANDARD_ID.fullmatch(env_id)
    if missing_patterns or option_patterns or is_plugin or is_standard:
        return missing_patterns
    return [env_id]


def _matches_pattern(text: str, pattern: str) -> bool:
    expression = "[^:]*".join(map(re.escape, pattern.split("*")))
    return bool(pattern and re.fullmatch(expression, text))


def _iterate_texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _iterate_texts(item)


def _describe_patterns(patterns: list[str]) -> str:
    env_id, _, option_name = patterns[0].partition("#")
    return f"{env_id} with text in its option {option_name!r:.80}" if option_name else env_id


def _format_flags(patterns: list[str]) -> str:
    return " ".join(f"--allow-env {pattern!r:.300}" for pattern in patterns[:4])
