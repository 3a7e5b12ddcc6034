"""The reference of the command line, from the commands' help."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from docsite.reference.markup import (
    escape_text,
    format_code,
    format_code_block,
    format_paragraphs,
    format_table,
)
from docsite.reference.settings_tables import format_settings_table
from simyard.cli import help as cli_help
from simyard.cli.main import build_app

INTRODUCTION = """\
`simyard COMMAND --help` prints the same text as this page, and `simyard --version` prints the
version. A command exists only if the extra of its service is installed."""


def iter_blocks() -> Iterator[str]:
    """Yield an index of the commands, and then each command under its section."""
    group = typer.main.get_command(build_app())
    commands = dict(cli_help.iter_commands(group))
    yield "# Command line"
    yield INTRODUCTION
    index_rows = [
        (
            f"[`{name}`](#simyard-{name.replace(' ', '-')})",
            escape_text(inspect.cleandoc(command.help).partition("\n\n")[0]),
        )
        for name, command in commands.items()
    ]
    yield format_table(("Command", "Summary"), index_rows)
    for section, section_commands in cli_help.group_commands(group).items():
        yield f"## {section}"
        for name, command in commands.items():
            if name.split()[0] in section_commands:
                yield from _iter_command_blocks(f"simyard {name}", command)


def _iter_command_blocks(full_name: str, command: Any) -> Iterator[str]:
    context = typer.Context(command, info_name=full_name)
    yield f"### {full_name}"
    usage = " ".join([full_name, *command.collect_usage_pieces(context)])
    yield format_code_block("text", [usage])
    yield format_paragraphs(command.help)
    yield format_table(("Argument or option", "Description"), _iter_parameter_rows(context))
    if command.import_limits:
        yield "`--set KEY=VALUE` changes these limits:"
        yield format_settings_table(command.import_limits())
    yield format_code_block("sh", command.examples)


def _iter_parameter_rows(context: typer.Context) -> Iterator[tuple[str, str]]:
    """Yield the arguments, and then the options except --version, which every command has."""
    parameters = context.command.params
    for parameter in sorted(parameters, key=lambda item: item.param_type_name == "option"):
        record = parameter.get_help_record(context)
        if record and "--version" not in parameter.opts:
            syntax, description = record
            if parameter.param_type_name == "argument":
                syntax = syntax.split()[0]  # without the type
            yield format_code(syntax), escape_text(description)
