"""Adds `--version` to every command, and `--plugin` to each that builds an env or a policy."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Annotated, Any

import typer

from simyard import plugins
from simyard.cli.arguments import create_options
from simyard.cli.env_options import add_env_options
from simyard.cli.help import SectionedGroup, iter_commands

# These only send requests or read stored files, so a plug-in would have no effect on them.
_COMMANDS_WITHOUT_PLUGINS = frozenset(
    {"runs", "submit", "follow", "cancel", "retry", "jobs", "migrate", "check", "pretrained"}
)


class RootGroup(SectionedGroup):
    """The `simyard` group. Its commands load the user's plug-in files before they run."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        (option,) = create_options(_load_files)
        for name, command in self.commands.items():
            if name not in _COMMANDS_WITHOUT_PLUGINS and command.callback:
                add_env_options(name, command)
                command.params.append(option)
                command.callback = partial(_run_with_plugins, command.callback)
        (version_option,) = create_options(_declare_version_option)
        for command in {self, *self.commands.values(), *dict(iter_commands(self)).values()}:
            command.params.append(version_option)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"simyard {metadata.version('simyard')}")
        raise typer.Exit


def _declare_version_option(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            expose_value=False,
            help="Show simyard's version and exit.",
        ),
    ] = False,
) -> None:
    """Declare --version, whose callback does all of its work."""


def _load_files(
    plugin_files: Annotated[
        list[str] | None,
        typer.Option(
            "--plugin",
            metavar="FILE.py",
            help="Load a Python file that registers envs, policies or algorithms. Repeatable.",
        ),
    ] = None,
) -> None:
    plugins.load_inherited_files()
    for path in plugin_files or ():
        plugins.load_plugin(path)


def _run_with_plugins(
    callback: Callable[..., object], /, plugin_files: list[str] | None, **arguments: Any
) -> object:
    _load_files(plugin_files)
    return callback(**arguments)
