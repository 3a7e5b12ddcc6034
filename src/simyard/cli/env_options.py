"""Adds `--allow-env` and `--hosted-address` to a command that opens envs."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any

import typer

from simyard import env_access
from simyard.cli.arguments import create_options
from simyard.env_access import Role

SERVICE_COMMANDS = frozenset({"serve", "learner", "evaluator", "worker"})
TRAINING_COMMANDS = frozenset({"train", "learner"})  # whose --address names env servers


def add_env_options(name: str, command: Any) -> None:
    """Add the options to the command `name`. A service then opens only the enabled envs."""
    command.params += _create_options()
    command.callback = partial(_run_with_env_access, name, command.callback)


@cache
def _create_options() -> list[Any]:
    return create_options(_apply_options)


def _apply_options(
    env_patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-env",
            metavar="ID[#OPTION]",
            help="Allow clients and stored files to name this Python env. With #OPTION, they may"
            " also pass text in that option. * matches any text. Repeatable.",
        ),
    ] = None,
    hosted_address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="The address of the env server that runs hosted/NAME envs."
        ),
    ] = None,
) -> None:
    for pattern in env_patterns or ():
        env_access.allow_env(pattern)
    env_access.set_hosted_address(hosted_address)


def _run_with_env_access(
    name: str,
    callback: Callable[..., object],
    /,
    env_patterns: list[str] | None,
    hosted_address: str | None,
    **arguments: Any,
) -> object:
    if name in TRAINING_COMMANDS:
        env_access.set_hosted_address(arguments["address"])
    _apply_options(env_patterns, hosted_address)
    if name not in SERVICE_COMMANDS:
        return callback(**arguments)
    previous_role = env_access.get_role()
    role = Role.LOCAL_SERVICE if arguments.get("supervised") else Role.SERVICE
    os.environ[env_access.ROLE_VARIABLE] = role
    try:
        return callback(**arguments)
    finally:
        os.environ[env_access.ROLE_VARIABLE] = previous_role
