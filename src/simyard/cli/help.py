"""The sections, examples and layout of the command line's help."""

import difflib
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

if TYPE_CHECKING:
    from simyard.config.settings import Settings

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"]}
MIN_SIMILARITY = 0.8  # of a misspelled option and its suggestion, as difflib measures it

type LimitsImporter = Callable[[], "type[Settings]"]


class Section(StrEnum):
    """The groups of commands in `simyard --help`, in display order."""

    START = "Get started"
    TRAINING = "Train"
    EVALUATION = "Evaluate"
    EXPORT = "Export"
    SCHEDULING = "Schedule coalitions"
    SERVICES = "Run services"
    CLIENTS = "Use running services"
    OTHER = "Other commands"  # those that another package adds without a section


class Command(TyperCommand):
    """A command whose help ends with its examples, and with the limits that its --set changes."""

    examples: Sequence[str] = ()
    import_limits: LimitsImporter | None = None

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`. The error for an unknown option mentions --set, if the command has it."""
        option_names = {"--"}
        for parameter in self.get_params(ctx):
            option_names.update(parameter.opts, parameter.secondary_opts)
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            name = getattr(error, "option_name", "--")
            if name in option_names or "--set" not in option_names:
                raise
            nearest = difflib.get_close_matches(name, option_names, n=1, cutoff=MIN_SIMILARITY)
            hint = (
                f"Did you mean {nearest[0]}?" if nearest else "For a setting, use --set KEY=VALUE."
            )
            ctx.fail(f"No such option: {name}. {hint}")
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the usage line's parts, with a required argument as NAME instead of {NAME}."""
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments, without their Python types, and then the options."""
        argument_rows, option_rows = [], []
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and isinstance(parameter, TyperArgument):
                default = f"  [default: {parameter.default}]" if parameter.default else ""
                name = parameter.metavar or parameter.name
                argument_rows.append((name, f"{parameter.help}{default}"))
            elif record:
                option_rows.append(record)
        for title, rows in (("Arguments", argument_rows), ("Options", option_rows)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Write the limits and the examples. An example is never wrapped, so it can be copied."""
        if self.import_limits:
            rows = [
                (name if field.default is None else f"{name} = {field.default}", field.description)
                for name, field in self.import_limits().model_fields.items()
            ]
            with formatter.section("Limits, which --set changes"):
                formatter.write_dl([(name, " ".join(str(text).split())) for name, text in rows])
        with formatter.section("Examples"):
            formatter.write(textwrap.indent("\n".join(self.examples), "  ") + "\n")


class SectionedGroup(TyperGroup):
    """A group whose help lists its commands by section, and which accepts `help COMMAND`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write each command's name and the first paragraph of its help."""
        name_width = max(map(len, self.commands))
        for section, commands in group_commands(self).items():
            rows = [
                (name.ljust(name_width), inspect.cleandoc(command.help or "").partition("\n\n")[0])
                for name, command in commands.items()
            ]
            with formatter.section(section):
                formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`, in which a leading `help` stands for a trailing --help."""
        return super().parse_args(ctx, [*args[1:], "--help"] if args[:1] == ["help"] else args)


def register_command[Function: Callable[..., Any]](
    app: typer.Typer,
    name: str,
    section: Section,
    examples: Sequence[str],
    import_limits: LimitsImporter | None = None,
) -> Callable[[Function], Function]:
    """Return a decorator that adds a function to `app` as the command `name`.

    `examples` are complete command lines. `import_limits` returns the class of a service's limits,
    and is called only for the help, so that other commands start without importing it.
    """
    attributes = {
        "examples": tuple(examples),
        "import_limits": staticmethod(import_limits) if import_limits else None,
    }
    command_class = type(Command.__name__, (Command,), attributes)
    return app.command(
        name, cls=command_class, rich_help_panel=section, context_settings=CONTEXT_SETTINGS
    )


def group_commands(group: TyperGroup) -> dict[Section, dict[str, Any]]:
    """Return the commands of `group` by section and name, in display order."""
    sections: dict[Section, dict[str, Any]] = {section: {} for section in Section}
    for name, command in group.commands.items():
        title = getattr(command, "rich_help_panel", None)
        sections[title if isinstance(title, Section) else Section.OTHER][name] = command
    return {section: commands for section, commands in sections.items() if commands}


def iter_commands(group: TyperGroup) -> Iterator[tuple[str, Any]]:
    """Yield each runnable command with its full name, such as "runs start", in display order."""
    for commands in group_commands(group).values():
        for name, command in commands.items():
            if isinstance(command, TyperGroup):
                yield from ((f"{name} {inner}", leaf) for inner, leaf in iter_commands(command))
            else:
                yield name, command
