"""Tables from the names that users type and files store to the code that implements them."""

import importlib
import inspect
import logging
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import EntryPoint
from typing import Any

from simyard import plugins
from simyard.errors import OptionError, PluginError, format_unknown_name
from simyard.metrics import get_declared_metrics
from simyard.plugins import Plugin

NAME_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./-]*")

log = logging.getLogger(__name__)


class Registry[Entry](Mapping[str, Entry]):
    """The envs, simulators, policies or algorithms that are available, by name, in sorted order.

    An entry registers itself when its module is imported, so its name does not depend on its file.
    The first lookup imports every module of `package`, which holds the built-in entries, and all
    enabled plug-ins. What is imported never depends on the name that is looked up.
    """

    def __init__(
        self,
        kind: str,
        package: str | None,
        entry_point_group: str | None = None,
        check_entry: Callable[[str, Any], object] = lambda *_: None,
    ) -> None:
        """Plug-ins may add entries if there is an `entry_point_group`.

        `check_entry` takes a plug-in's name and entry, and raises PluginError if they are invalid.
        """
        self._kind, self._package, self._group = kind, package, entry_point_group
        self._check_entry = check_entry
        self._entries: dict[str, Entry] = {}
        self._plugins: dict[str, Plugin] = {}
        self._failures: dict[str, str] = {}  # the error of each broken entry point, by its name
        self._has_built_ins = self._has_plugins = self._is_loading_plugins = False

    def add_entry(self, name: str, entry: Entry) -> None:
        """Register `entry` as `name`. Raises OptionError if it is invalid or the name is taken.

        A new definition of a class or function replaces the old one, as when a notebook's cell
        runs again.
        """
        module_name = getattr(entry, "__module__", None) or ""
        is_built_in = self._package is not None and module_name.startswith(f"{self._package}.")
        if self._group and not is_built_in:
            self._add_plugin_entry(name, entry, Plugin("process", module_name))
        elif self._entries.setdefault(name, entry) is not entry:
            raise OptionError(f"the {self._kind} {name!r} is registered twice")

    def register[Decorated](self, name: str) -> Callable[[Decorated], Decorated]:
        """Return a decorator that registers a class or a function as `name`."""
        self._check_name(name)

        def add_decorated(entry: Decorated) -> Decorated:
            self.add_entry(name, entry)  # type: ignore[arg-type]
            return entry

        return add_decorated

    def get_entry(self, name: object) -> Entry:
        """Return the entry `name`. Raises OptionError, with the nearest name, if there is none."""
        if isinstance(name, str) and self.has_failed(name):
            raise PluginError(self._failures[name])
        if not isinstance(name, str) or name not in self:
            hint = " (--plugin FILE.py adds others)" if self._group else ""
            raise OptionError(format_unknown_name(self._kind, name, self) + hint)
        return self[name]

    def get_plugin(self, name: str) -> Plugin | None:
        """Return the plug-in that registered `name`, or None if it is built in or unknown."""
        return self._plugins.get(name) if name in self else None

    def has_failed(self, name: str) -> bool:
        """Return whether an entry point called `name` failed to load. No built-in entry fails."""
        is_built_in = name in self and name not in self._plugins
        return name in self._failures and not is_built_in

    def load_built_ins(self) -> None:
        """Import the built-in entries, but no plug-in."""
        if self._package and not self._has_built_ins:
            package_path = importlib.import_module(self._package).__path__
            for module in pkgutil.walk_packages(package_path, f"{self._package}."):
                importlib.import_module(module.name)
            self._has_built_ins = True

    def __getitem__(self, name: str) -> Entry:
        return self._load_entries()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._load_entries()))

    def __len__(self) -> int:
        return len(self._load_entries())

    def _check_name(self, name: object) -> None:
        if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
            raise PluginError(
                f"the {self._kind}'s name must be a string of letters, digits and _./-, as in"
                f' register("NAME"), not {name!r:.80}'
            )

    def _add_plugin_entry(self, name: str, entry: Entry, default_plugin: Plugin) -> None:
        self.load_built_ins()
        self._check_name(name)
        self._check_entry(name, entry)
        registrations = plugins.ACTIVE_REGISTRATIONS.get()
        plugin = registrations.plugin if registrations else default_plugin
        old_entry, old_plugin = self._entries.get(name, entry), self._plugins.get(name)
        is_redefinition = (
            not registrations
            and old_plugin == plugin
            and getattr(old_entry, "__qualname__", "") == getattr(entry, "__qualname__", "")
        )
        if old_entry is not entry and not is_redefinition:
            owner = f"the plug-in {old_plugin}" if old_plugin else "simyard"
            raise PluginError(
                f"the {self._kind} {name!r} is already registered by {owner}; choose another name"
            )
        self._entries[name], self._plugins[name] = entry, plugin
        self._failures.pop(name, None)
        if registrations:
            registrations.removers.append(partial(self._remove_entry, name, plugin))

    def _remove_entry(self, name: str, plugin: Plugin) -> None:
        if self._plugins.get(name) == plugin:
            del self._entries[name], self._plugins[name]

    def _load_entries(self) -> dict[str, Entry]:
        self.load_built_ins()
        if self._group and not self._has_plugins:
            with plugins.LOAD_LOCK:
                if not (self._has_plugins or self._is_loading_plugins):
                    self._load_plugins(self._group)
        return self._entries

    def _load_plugins(self, group: str) -> None:
        self._is_loading_plugins = True
        try:
            plugins.load_inherited_files()
            for entry_point in plugins.list_entry_points(group):
                self._load_entry_point(entry_point)
            self._has_plugins = True
        finally:
            self._is_loading_plugins = False

    def _load_entry_point(self, entry_point: EntryPoint) -> None:
        """Register the object of `entry_point`. A failure affects only the users of its name."""
        registrations = plugins.Registrations(plugins.identify_package(entry_point))
        try:
            with plugins.record_registrations(registrations):
                self.add_entry(entry_point.name, entry_point.load())
        except PluginError as error:
            self._failures[entry_point.name] = str(error)
            log.warning("%s", error)


def require_subclass(base_class: type, name: str, entry: object) -> None:
    """Raise PluginError unless `entry` is a subclass of `base_class` with no abstract method."""
    if not (isinstance(entry, type) and issubclass(entry, base_class)):
        raise PluginError(
            f"{name!r} must be a subclass of {base_class.__module__}.{base_class.__name__},"
            f" not {entry!r:.80}"
        )
    if inspect.isabstract(entry):
        method_names = ", ".join(sorted(vars(entry)["__abstractmethods__"]))
        raise PluginError(f"{name!r} ({entry.__name__}) must define {method_names}")


def _check_env_entry(name: str, entry: object) -> None:
    from simyard import _native  # imports NumPy, which the command line loads only when needed

    reserved_prefixes = ("gymnasium", "pettingzoo", "hosted", *_native.get_simulator_names())
    prefix = name.partition("/")[0]
    if prefix in reserved_prefixes:
        raise PluginError(f"the env id {name!r} uses the reserved name {prefix!r}")
    if not callable(entry):
        raise PluginError(
            f"the env {name!r} must be a function or class that creates an env, not {entry!r:.80}"
        )
    get_declared_metrics(entry)


ENVS = Registry[Callable[..., Any]]("env", None, plugins.ENV_GROUP, _check_env_entry)
"""The factory of each plug-in env, by its id. The env's options are the factory's keywords."""
