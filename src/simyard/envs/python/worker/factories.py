"""Creates one third-party env from its JSON definition, and identifies the version of its code."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import importlib
import json
import operator
import os
import pkgutil
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from .log_once import log_warning_once

GYMNASIUM, PETTINGZOO, PLUGIN, FUNCTION = "gymnasium", "pettingzoo", "plugin", "function"
# The functions of a PettingZoo module, in order of preference.
PETTINGZOO_FUNCTIONS = ("parallel_env", "env")


class UnknownEnvError(Exception):
    """An id names no env of its library."""


def load_factory(definition: Mapping[str, Any]) -> Callable[..., Any]:
    """Import and return the function that creates one env, bound to the definition's arguments."""
    is_headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if is_headless and definition["arguments"].get("render_mode") == "rgb_array":
        for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame prints errors about them
            os.environ.setdefault(name, "dummy")
    for module_name in definition["imports"]:
        importlib.import_module(module_name)
    load_function = {
        GYMNASIUM: _load_gymnasium_factory,
        PETTINGZOO: _load_pettingzoo_factory,
        PLUGIN: _load_plugin_factory,
        FUNCTION: _load_function,
    }[definition["kind"]]
    return functools.partial(load_function(definition["make"]), **definition["arguments"])


def compute_version(env: Any, definition: Mapping[str, Any]) -> int:
    """Return a 31-bit hash of the code and the arguments that define the rules of `env`.

    It covers the source files of the env's class and of the module in its id, and the versions of
    the packages that its class and base classes come from or import, such as a physics engine.
    """
    env_class = type(getattr(env, "unwrapped", env))
    packages: set[str] = set()
    for base in env_class.__mro__[:-1]:
        packages.update(_list_used_packages(base.__module__))
    versions = {name: _get_package_version(name) for name in sorted(packages - {"numpy"})}
    gymnasium_spec: Any = getattr(env, "spec", None)
    # Gymnasium's spec adds the arguments that the id was registered with.
    arguments = (
        gymnasium_spec.kwargs if definition["kind"] == GYMNASIUM else definition["arguments"]
    )
    identity = [
        env_class.__qualname__,
        {name: version for name, version in versions.items() if version},
        [[name, arguments[name]] for name in sorted(arguments) if name != "render_mode"],
        getattr(gymnasium_spec, "max_episode_steps", None),
        [wrapper.name for wrapper in getattr(gymnasium_spec, "additional_wrappers", ())],
    ]
    data = json.dumps(identity, skipkeys=True, default=lambda value: type(value).__name__).encode()
    for module_name in (env_class.__module__, definition["make"].partition(":")[0]):
        path = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
        data += path.read_bytes() if path.is_file() else b""
    return zlib.crc32(data) % 2**31


def _list_used_packages(module_name: str) -> Iterator[str]:
    """Yield the top-level package of a loaded module, and those of the modules that it imports."""
    yield module_name.partition(".")[0]
    for value in getattr(sys.modules.get(module_name), "__dict__", {}).values():
        if isinstance(value, ModuleType):
            yield value.__name__.partition(".")[0]


@functools.lru_cache(maxsize=None)
def _get_package_version(name: str) -> str:
    """Return the version of a top-level package, or an empty string if it has none."""
    if name in getattr(sys, "stdlib_module_names", ()):
        return ""
    version = getattr(sys.modules.get(name), "__dict__", {}).get("__version__")
    try:
        return str(version or metadata.version(name))
    except metadata.PackageNotFoundError:
        return ""


def _load_function(name: str) -> Any:
    module_name, _, function_name = name.partition(":")
    return operator.attrgetter(function_name)(importlib.import_module(module_name))


def _load_plugin_factory(name: str) -> Any:
    """Return a plug-in's factory. Its worker always runs under simyard's own interpreter."""
    return _load_function("simyard.registry:ENVS").get_entry(name)


def _load_gymnasium_factory(name: str) -> Callable[..., Any]:
    """Return a factory for `[MODULE:]ID`, without the wrappers that only check the caller."""
    gymnasium = importlib.import_module("gymnasium")
    module_name, _, gymnasium_id = name.rpartition(":")
    if module_name:
        importlib.import_module(module_name)
    if gymnasium_id not in gymnasium.registry:
        raise UnknownEnvError(
            f"Gymnasium has no env {gymnasium_id!r}; "
            + _suggest_name(gymnasium_id, list(gymnasium.registry))
            + " If a module registers it, write gymnasium/MODULE:ID"
        )
    env_spec = dataclasses.replace(
        gymnasium.spec(gymnasium_id), order_enforce=False, disable_env_checker=True
    )
    if isinstance(env_spec.entry_point, str):
        importlib.import_module(env_spec.entry_point.partition(":")[0])
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        # MuJoCo would repeat a warning for each env, and write it to a file.
        mujoco.set_mju_user_warning(lambda message: log_warning_once(f"MuJoCo: {message}"))
    return functools.partial(gymnasium.make, env_spec)


def _load_pettingzoo_factory(name: str) -> Any:
    """Return the function `MODULE:FUNCTION`, or else the module's parallel or turn-based one."""
    module_name, _, function_name = name.partition(":")
    package_name, _, leaf_name = module_name.rpartition(".")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # PettingZoo prefers its own registry
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not package_name or error.name != module_name:
                raise
            package_path = getattr(sys.modules[package_name], "__path__", [])
            names = [entry.name for entry in pkgutil.iter_modules(package_path)]
            raise UnknownEnvError(
                f"{package_name} has no module {leaf_name!r}; {_suggest_name(leaf_name, names)}"
            ) from None
    candidates = [function_name] if function_name else PETTINGZOO_FUNCTIONS
    for candidate in candidates:
        if callable(getattr(module, candidate, None)):
            return getattr(module, candidate)
    raise UnknownEnvError(f"{module_name} has no function {' or '.join(candidates)}")


def _suggest_name(name: str, known_names: list[str]) -> str:
    nearest = difflib.get_close_matches(name, known_names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else "no known name is similar."
