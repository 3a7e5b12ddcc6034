"""Loads users' own envs, policies and algorithms, and identifies the plug-in behind each.

A plug-in is an installed package with entry points, or a Python file that the user or operator
names. Nothing here takes a name from a request or from a stored file.
"""

import functools
import hashlib
import importlib.util
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Literal

from simyard.errors import PluginError, SimyardError

FILES_VARIABLE = "SIMYARD_PLUGINS"
"""The environment variable that lists plug-in files. Child processes inherit them through it."""
ENV_GROUP, POLICY_GROUP, ALGORITHM_GROUP = "simyard.envs", "simyard.policies", "simyard.algorithms"
MAX_FILE_BYTES = 16 << 20

LOAD_LOCK = threading.RLock()
"""Held while plug-ins load. It is reentrant, because a plug-in may look up entries."""


@dataclass(frozen=True)
class Plugin:
    """Where a registered entry came from. Checkpoints record this."""

    source: Literal["file", "package", "process"]  # "process": a notebook or script registered it
    name: str  # the file's name, the distribution's name or the module's name
    digest: str = ""  # SHA-256 of the source code, if the source is a file or a package

    def __str__(self) -> str:
        return self.name

    def describe_activation(self) -> str:
        """Return the instruction that makes this plug-in available to a command or a service."""
        match self.source:
            case "file":
                return f"pass --plugin {self.name} to the command, or to each service that uses it"
            case "package":
                return f"install the package {self.name} wherever it is used, services included"
            case "process":
                return (
                    "a script or notebook defined it, so run that definition first, or move it"
                    " to a file and pass --plugin FILE.py"
                )


@dataclass(frozen=True)
class PluginFile:
    """A plug-in file's content at the time that it was read."""

    path: Path
    content: bytes = field(repr=False)

    @property
    def plugin(self) -> Plugin:
        """The identity of this version of the file."""
        return Plugin("file", self.path.name, hashlib.sha256(self.content).hexdigest())

    @property
    def module_name(self) -> str:
        """A module name that is equal in every process, and shadows no other module."""
        return f"simyard_plugin_{hashlib.sha256(bytes(self.path)).hexdigest()[:16]}"


@dataclass
class Registrations:
    """The entries that one plug-in has registered, as the functions that remove them."""

    plugin: Plugin
    removers: list[Callable[[], object]] = field(default_factory=list)

    def remove_entries(self) -> None:
        """Remove every entry from its registry."""
        while self.removers:
            self.removers.pop()()


ACTIVE_REGISTRATIONS = ContextVar[Registrations | None]("active_registrations", default=None)
"""The registrations of the plug-in that this thread is importing."""

_loaded_files: dict[Path, tuple[PluginFile, Registrations]] = {}
_plugins_by_source_path: dict[Path, Plugin] = {}  # of a file, or of a package's directory


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run the Python file at `path`, so that what it registers is available by name.

    Processes that this one starts afterwards load it too. Loading an edited file again replaces
    its entries. Raises PluginError if the file cannot be read, raises, or registers nothing.
    """
    with LOAD_LOCK:
        file = _read_file(os.fspath(path))
        execute_file(file)
        paths = dict.fromkeys([*_list_inherited_paths(), str(file.path)])
        os.environ[FILES_VARIABLE] = os.pathsep.join(paths)


def load_inherited_files() -> None:
    """Load each file in $SIMYARD_PLUGINS of which this process has loaded no version."""
    with LOAD_LOCK:
        for path in _list_inherited_paths():
            if Path(path).resolve() not in _loaded_files:
                execute_file(_read_file(path))


def list_loaded_files() -> list[PluginFile]:
    """Return the loaded files, from which `execute_file` runs the same code in another process."""
    with LOAD_LOCK:
        return [file for file, _ in _loaded_files.values()]


def execute_file(file: PluginFile) -> None:
    """Run `file` as a module, unless that content is loaded. A failure leaves no entry of it."""
    with LOAD_LOCK:
        if file.path in _loaded_files and _loaded_files[file.path][0] == file:
            return
        unload_file(file.path)
        module = sys.modules[file.module_name] = types.ModuleType(file.module_name)
        module.__file__ = str(file.path)
        registrations = Registrations(file.plugin)
        _loaded_files[file.path] = file, registrations
        _plugins_by_source_path[file.path] = file.plugin
        try:
            with record_registrations(registrations):
                # Compiled here, since a cached .pyc file can outlive an edit within one second.
                exec(compile(file.content, file.path, "exec", dont_inherit=True), vars(module))
            if not registrations.removers:
                raise PluginError(
                    f"the plug-in {file.plugin} registers no env, policy or algorithm;"
                    ' decorate each, as in @POLICIES.register("NAME")'
                )
        except BaseException:
            unload_file(file.path)
            raise


def unload_file(path: Path) -> None:
    """Remove the entries and the module of the file at the resolved `path`, if it is loaded."""
    if path in _loaded_files:
        file, registrations = _loaded_files.pop(path)
        registrations.remove_entries()
        del sys.modules[file.module_name]


@contextmanager
def record_registrations(registrations: Registrations) -> Iterator[None]:
    """Attribute the block's registrations to a plug-in, and convert its errors to PluginError."""
    token = ACTIVE_REGISTRATIONS.set(registrations)
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, PluginError) else describe_exception(error)
        raise PluginError(f"the plug-in {registrations.plugin} failed to load: {cause}") from error
    finally:
        ACTIVE_REGISTRATIONS.reset(token)


@functools.cache
def identify_package(entry_point: EntryPoint) -> Plugin:
    """Return the plug-in of `entry_point`, without importing it.

    The digest covers the distribution's version and every Python file of the top-level package.
    """
    assert entry_point.dist
    spec = importlib.util.find_spec(entry_point.module.partition(".")[0])
    roots = [*map(Path, spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    digest = hashlib.sha256(entry_point.dist.version.encode())
    for root in roots:
        for path in sorted([root, *root.rglob("*.py")]):
            if path.is_file():
                digest.update(hashlib.sha256(path.read_bytes()).digest())
    plugin = Plugin("package", entry_point.dist.name, digest.hexdigest())
    _plugins_by_source_path.update(dict.fromkeys(roots, plugin))
    return plugin


def list_evaluation_plugins() -> list[Plugin]:
    """Return every enabled plug-in that can affect an evaluation, without importing a package."""
    load_inherited_files()
    packages = [
        identify_package(entry_point)
        for group in (ENV_GROUP, POLICY_GROUP)
        for entry_point in list_entry_points(group)
    ]
    return [*(file.plugin for file in list_loaded_files()), *packages]


@functools.cache
def list_entry_points(group: str) -> list[EntryPoint]:
    """Return the entry points of `group` that were installed when this was first called."""
    return sorted(entry_points(group=group), key=lambda entry_point: entry_point.value)


def combine_digests(plugins: Iterable[Plugin]) -> str:
    """Return one digest of the code of `plugins`, in any order, or "" if there are none."""
    digests = sorted({plugin.digest for plugin in plugins})
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if digests else ""


def convert_plugin_exception(error: BaseException) -> PluginError | None:
    """Return a one-line error that names the plug-in in the traceback of `error`, if any."""
    frame = _find_plugin_frame(error)
    return frame and PluginError(f"the plug-in {frame[0]} raised {describe_exception(error)}")


@contextmanager
def report_plugin_exceptions() -> Iterator[None]:
    """Convert an unexpected exception that passed through a plug-in's code to PluginError."""
    try:
        yield
    except Exception as error:
        plugin_error = convert_plugin_exception(error)
        if plugin_error is None or isinstance(error, SimyardError):
            raise
        raise plugin_error from error


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, with the innermost plug-in line that led to it."""
    description = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    frame = _find_plugin_frame(error)
    return f"{description} ({frame[1]})" if frame else description


def _find_plugin_frame(error: BaseException) -> tuple[Plugin, str] | None:
    """Return the plug-in and the location of the innermost frame in a plug-in's code."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        for source_path in (path, *path.parents):
            if source_path in _plugins_by_source_path:
                return _plugins_by_source_path[source_path], f"{path.name}, line {frame.lineno}"
    return None


def _list_inherited_paths() -> list[str]:
    return [path for path in os.environ.get(FILES_VARIABLE, "").split(os.pathsep) if path]


def _read_file(name: str) -> PluginFile:
    path = Path(name).resolve()
    if os.pathsep in str(path):
        raise PluginError(f"the path of the plug-in {path} must not contain {os.pathsep!r}")
    if not path.is_file():
        raise PluginError(
            f"the plug-in {name!r} is not a file; name a Python file (an installed package with"
            " entry points needs no option)"
        )
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PluginError(f"the plug-in {name} exceeds the limit of {MAX_FILE_BYTES:,} bytes")
        return PluginFile(path, path.read_bytes())
    except OSError as error:
        raise PluginError(f"cannot read the plug-in {name}: {error.strerror}") from None
