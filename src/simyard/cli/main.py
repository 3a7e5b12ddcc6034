"""The `simyard` program: the library's own commands, and those that the services register."""

import os
import sys
from importlib.metadata import entry_points

import typer

from simyard.cli import evaluate, export, list_envs, schedule, stack
from simyard.cli.help import CONTEXT_SETTINGS
from simyard.cli.shared_options import RootGroup
from simyard.errors import SimyardError
from simyard.plugins import report_plugin_exceptions


def build_app() -> typer.Typer:
    """Build the Typer app from the library's commands and the `simyard.commands` entry points."""
    app = typer.Typer(
        cls=RootGroup,
        help="simyard is simulation as a service for reinforcement learning.",
        epilog="Run `simyard COMMAND -h` for a command's options and examples.",
        context_settings=CONTEXT_SETTINGS,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # which would double the time that --help takes
        pretty_exceptions_enable=False,
    )
    services = [entry.load() for entry in entry_points(group="simyard.commands")]
    for commands in (stack.app, list_envs.app, evaluate.app, export.app, schedule.app, *services):
        app.add_typer(commands)
    return app


def main() -> None:
    """Run the command line. An error of simyard or a plug-in exits with a one-line message."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # simyard reports gRPC errors itself
    # On a busy machine, torch's threads spin-wait and make an evaluation ten times
    # slower. Training sets its thread count from the recipe.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        with report_plugin_exceptions():
            build_app()(prog_name="simyard")
    except SimyardError as error:
        sys.exit(f"error: {error}")
